//! HTTP as buyers and paywalls speak it.

pub(crate) mod challenge;
mod judge;
mod lookup;
mod payment_header;
mod problem_json;
mod purchase;

pub use self::{
    judge::Verdict,
    lookup::OutcomeLookup,
    purchase::{MissingPurchase, Purchase},
};
pub(crate) use self::{
    judge::judge,
    payment_header::{PaymentHeader, has_payment},
};
