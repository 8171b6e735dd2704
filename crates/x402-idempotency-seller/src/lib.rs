#![doc = include_str!("../README.md")]

mod builder;
mod error;
#[cfg(feature = "postgres")]
mod late_ledger;
mod open;
mod seller;

pub use x402_idempotency::*;

pub use self::{builder::SellerBuilder, error::OpenError, seller::Seller};
