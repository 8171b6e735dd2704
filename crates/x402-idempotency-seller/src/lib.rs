#![doc = include_str!("../README.md")]

mod builder;
mod error;
mod open;
mod seller;

pub use x402_idempotency::*;

pub use self::{builder::SellerBuilder, error::OpenError, seller::Seller};
