#![doc = include_str!("../README.md")]

mod facilitator;
mod layer;
mod paywall;
#[cfg(feature = "mcp")]
mod tool;

#[cfg(feature = "mcp")]
pub use self::tool::PaidTool;
pub use self::{
    layer::ProtectedPaywall,
    paywall::{Guard, Paywall},
};
