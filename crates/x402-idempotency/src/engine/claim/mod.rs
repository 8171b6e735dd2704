//! Claims a purchase, or acts on the record that is in the way.

mod admission;
mod decide;
mod differences;
mod found;
mod paid_request;
mod retry;
mod wait;

pub(crate) use self::{
    paid_request::{FoundBy, PaidRequest},
    retry::Decision,
    wait::{Awaited, until_over},
};
