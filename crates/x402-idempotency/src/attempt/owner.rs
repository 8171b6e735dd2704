use std::sync::Arc;

use super::endpoint::Endpoint;
use crate::{
    base::Signals,
    engine::{Lease, Problem},
    fingerprint::Caller,
    protocol::Payment,
};

/// A request that holds a purchase's lease.
pub(crate) struct Attempt<'a> {
    pub(crate) endpoint: &'a Arc<Endpoint>,
    pub(crate) lease: Lease,
    /// This request's payment. In a free run it is not the one that was settled.
    pub(crate) payment: &'a Payment<'a>,
    pub(crate) caller: &'a Caller,
    pub(crate) signals: &'a Signals,
    /// Whether the purchase has no identifier, so that another request may have taken it over.
    pub(crate) is_unnamed: bool,
    pub(crate) is_head: bool,
}

impl Attempt<'_> {
    pub(super) async fn leave_unresolved(&self) -> Problem {
        self.lease.leave_unresolved().await;
        Problem::unresolved()
    }
}
