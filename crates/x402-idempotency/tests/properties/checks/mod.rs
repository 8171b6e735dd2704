//! Checks that make a case from any bytes, and panic if the property fails.

pub mod callers;
pub mod calls;
pub mod codec;
pub mod credential;
mod dice;
pub mod events;
pub mod fingerprint;
mod json;
pub mod payment;
mod plain_layer;
mod request;
pub mod solana;
