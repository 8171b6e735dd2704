#![cfg_attr(feature = "x402rs", doc = include_str!("../README.md"))]
#![cfg_attr(
    not(feature = "x402rs"),
    doc = "A mock facilitator, a test buyer and the store conformance suite."
)]

mod buyer;
pub mod conformance;
mod facilitator;
mod ledger;

#[cfg(feature = "x402rs")]
pub use self::facilitator::x402rs::price_tag;
pub use self::{
    buyer::TestBuyer,
    facilitator::{Fault, MockFacilitator, MockServer, Settlement},
    ledger::MemoryLedger,
};
