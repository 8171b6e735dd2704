#![doc = include_str!("../README.md")]

mod nodes;

pub use x402_idempotency_rpc::{
    InvalidUrl,
    reading::{Lookup, Token, Transaction, Transfer, U256},
};

pub use self::nodes::{NodeError, Nodes};
