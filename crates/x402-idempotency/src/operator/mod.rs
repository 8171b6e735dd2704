//! Looking at purchases, resolving those whose buyers never came back, and keeping the books.
//!
//! Start with [`Idempotency::operator`](crate::Idempotency::operator).

mod actions;
mod books;
mod erase;
mod error;
mod inspection;
mod sweep;

pub use self::{
    actions::Operator,
    erase::Erasure,
    error::OperatorError,
    inspection::{Inspection, Page},
    sweep::Sweep,
};
pub use crate::purchase::Standing;
