#![doc = include_str!("../README.md")]

mod chain;
mod error;
mod inquiry;
mod node;
mod pace;
mod rail;
mod resolver;
mod rpc;
mod search;
mod transport;

pub use error::InvalidUrl;
pub use node::Node;
pub use resolver::EvmResolver;
