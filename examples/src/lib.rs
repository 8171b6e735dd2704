//! Short sellers and buyers to copy from.

#[cfg(doctest)]
#[doc = include_str!("../../docs/rust.md")]
struct RustPage;
