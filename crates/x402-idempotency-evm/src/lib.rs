#![doc = include_str!("../README.md")]

mod chain;
mod error;
mod inquiry;
mod node;
mod rail;
mod reader;
mod resolver;
mod rpc;
mod search;

pub use node::Node;
pub use reader::EvmReader;
pub use resolver::EvmResolver;
pub use x402_idempotency_rpc::InvalidUrl;
