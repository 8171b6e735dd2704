//! MCP servers and clients, and the promises that each way of selling a tool must keep.

mod agent;
mod promises;
pub mod server;
mod tap;

pub use self::{
    agent::{Agent, Order, Outcome, Software},
    promises::{Host, Trial},
};
