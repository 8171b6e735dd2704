//! Short sellers and buyers to copy from.
