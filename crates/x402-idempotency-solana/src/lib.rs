#![doc = include_str!("../README.md")]

mod blockhash;
mod error;
mod history;
mod inquiry;
mod node;
mod resolver;
mod rpc;
mod terms;
mod transport;

pub use error::InvalidUrl;
pub use node::Node;
pub use resolver::SolanaResolver;
