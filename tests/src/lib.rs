//! Programs and harnesses for black-box tests.

pub mod chain;
pub mod clients;
pub mod handler;
pub mod manual;
pub mod market;
pub mod mcp;
pub mod meddler;
pub mod ordinary;
pub mod paywall;
pub mod process;
mod r402;
pub mod seller;
pub mod servers;
pub mod shop;
pub mod solana;
pub mod spy;
pub mod stores;
pub mod wire;
