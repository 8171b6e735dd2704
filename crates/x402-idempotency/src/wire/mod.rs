//! HTTP as buyers and paywalls speak it.

pub(crate) mod challenge;
mod events;
mod judge;
mod lookup;
mod payment_header;
mod problem_json;
mod purchase;
mod tool_call;

pub(crate) use self::{
    events::EventSearch,
    judge::judge,
    payment_header::{PaymentHeader, has_payment},
    tool_call::{tool_error, wants_tool_errors},
};
pub use self::{
    judge::Verdict,
    lookup::OutcomeLookup,
    purchase::{MissingPurchase, Purchase},
    tool_call::ToolCall,
};
