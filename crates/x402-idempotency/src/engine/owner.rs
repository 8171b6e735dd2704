use std::sync::Arc;

use super::{endpoint::Endpoint, lease::Lease};
use crate::{
    base::Signals,
    payment::{Identifier, Payment},
    purchase::{Caller, Problem},
};

/// A request that holds a purchase's lease.
pub(crate) struct Attempt<'a> {
    pub(crate) endpoint: &'a Arc<Endpoint>,
    pub(crate) lease: Lease,
    /// This request's payment. In a free run it is not the one that was settled.
    pub(crate) payment: &'a Payment,
    pub(crate) caller: &'a Caller,
    pub(crate) signals: &'a Signals,
    /// With none, another request may have taken the purchase over.
    pub(crate) identifier: Option<&'a Identifier>,
    pub(crate) is_head: bool,
}

impl Attempt<'_> {
    pub(super) async fn leave_unresolved(&self) -> Problem {
        self.lease.leave_unresolved().await;
        Problem::unresolved()
    }
}
