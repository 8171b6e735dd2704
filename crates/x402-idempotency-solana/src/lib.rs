#![doc = include_str!("../README.md")]

mod associated;
mod blockhash;
mod error;
mod history;
mod inquiry;
mod node;
mod reader;
mod resolver;
mod rpc;
mod terms;

pub use node::Node;
pub use reader::SolanaReader;
pub use resolver::SolanaResolver;
pub use x402_idempotency_rpc::InvalidUrl;
