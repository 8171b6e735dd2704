//! Looking at purchases, resolving those whose buyers never came back, and keeping the books.
//!
//! Start with [`Idempotency::operator`](crate::Idempotency::operator).

mod actions;
mod books;
mod erase;
mod error;
mod inspection;
mod payout;
mod refund;
mod status;
mod sweep;

pub use self::{
    actions::Operator,
    erase::Erasure,
    error::{Mismatch, OperatorError},
    inspection::{Inspection, Page},
    payout::{Batch, Payout, PayoutLine},
    refund::{Refund, RefundOptions},
    status::{AssetFigures, DayFigures, Figures, OpenPurchases, Sum},
    sweep::Sweep,
};
pub use crate::purchase::Standing;
