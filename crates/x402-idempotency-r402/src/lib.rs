#![doc = include_str!("../README.md")]

mod facilitator;
mod layer;
mod paywall;

pub use self::{
    layer::ProtectedPaywall,
    paywall::{Guard, Paywall},
};
