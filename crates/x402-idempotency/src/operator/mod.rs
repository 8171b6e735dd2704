//! Looking at purchases, and resolving those whose buyers never came back.
//!
//! Start with [`Idempotency::operator`](crate::Idempotency::operator).

mod actions;
mod error;
mod inspection;
mod sweep;

pub use self::{
    actions::Operator,
    error::OperatorError,
    inspection::{Inspection, Page},
    sweep::Sweep,
};
pub use crate::record::Standing;
