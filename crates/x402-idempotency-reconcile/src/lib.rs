#![doc = include_str!("../README.md")]

mod accounts;
mod booked;
mod comparison;
mod coverage;
mod index;
mod kept;
mod nodes;
mod pairing;
mod period;
mod progress;
mod reconciliation;
mod report;
mod scan;
mod survey;

pub use x402_idempotency_rpc::{
    InvalidUrl,
    reading::{Lookup, Token, Transaction, Transfer, U256},
};

pub use self::{
    nodes::{NodeError, Nodes},
    progress::Progress,
    reconciliation::{ReconcileError, Reconciliation},
    report::{FinalBlock, Finding, Kind, Report, Sum, Total, Unchecked},
};
