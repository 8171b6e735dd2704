//! Programs and harnesses for black-box tests.

pub mod handler;
pub mod paywall;
pub mod process;
pub mod seller;
pub mod servers;
pub mod stores;
pub mod wire;
