//! Charges an x402 purchase once.

pub mod store;

/// Any error, as a store, a facilitator or a resolver reports it.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;
