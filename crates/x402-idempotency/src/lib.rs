//! Charges an x402 purchase once.
#![allow(dead_code, unused_imports)]

mod body;
mod digest;
pub mod headers;
mod json;
mod protocol;
mod resolver;
pub mod store;

pub use async_trait::async_trait;

pub use self::{
    protocol::{Authorization, InvalidPayment, Receipt},
    resolver::{ByHand, Resolution, Resolver},
};

/// Any error, as a store, a facilitator or a resolver reports it.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;
