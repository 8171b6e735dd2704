//! Recovery with proof from a real chain.

mod resolver;
mod seller;
