//! The guard stands between a paywall and its facilitator.
//!
//! Sellers on `x402-axum` or `r402-http` get theirs from `x402-idempotency-x402rs` or
//! `x402-idempotency-r402`. This module is for a paywall of your own: start with [`Guard`].

pub use crate::{
    engine::{
        Facilitator, FreeRun, GuardError, MayLackReceipt, OtherReceipt, Outcome, Paywall, Served, Source,
    },
    http::{Checkpoint, Guard, GuardLayer, GuardedRoute, McpMessage, run_handler},
    mcp::{Cancellation, ToolCall},
    purchase::{NoAnswer, Problem},
    x402::{has_payment, is_passed_call, read_json, settle_refusal, verify_refusal},
};
