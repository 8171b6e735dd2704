//! The guard stands between a paywall and its facilitator.
//!
//! Sellers on `x402-axum` or `r402-http` get theirs from `x402-idempotency-x402rs` or
//! `x402-idempotency-r402`. This module is for a paywall of your own: start with [`Guard`].

mod checkpoint;
mod front;
mod layer;

pub use self::{checkpoint::Checkpoint, front::Guard, layer::GuardLayer};
pub use crate::{
    attempt::{AppFirst, NotReached},
    engine::{Facilitator, GuardError},
    protocol::{settle_refusal, verify_refusal},
    wire::ToolCall,
};
