#![doc = include_str!("../README.md")]

mod error;
mod inquiry;
mod node;
mod rail;
mod resolver;
mod rpc;
mod search;

pub use error::InvalidUrl;
pub use node::Node;
pub use resolver::EvmResolver;
