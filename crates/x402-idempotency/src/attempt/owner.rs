use std::sync::Arc;

use super::endpoint::Endpoint;
use crate::{
    base::Signals,
    engine::{Lease, Problem, WriteError},
    protocol::Payment,
    record::Charged,
};

/// A request that holds a purchase's lease.
pub(crate) struct Attempt<'a> {
    pub(crate) endpoint: &'a Arc<Endpoint>,
    pub(crate) lease: Lease,
    /// This request's payment. In a free run it is not the one that was settled.
    pub(crate) payment: &'a Payment<'a>,
    pub(crate) signals: &'a Signals,
    pub(crate) is_head: bool,
}

impl Attempt<'_> {
    /// Only once this succeeds may the buyer be told that nothing was charged: an owner that lost
    /// its lease may have a successor that was paid.
    pub(crate) async fn release(&self) -> Result<(), Problem> {
        let Self { endpoint, lease, .. } = self;
        match lease.release().await {
            Ok(()) => Ok(()),
            Err(WriteError::Lost) => Err(Problem::in_progress(endpoint.context.charged(&lease.key).await)),
            Err(WriteError::Store(error)) => Err(Problem::from(error).charged(Charged::Unknown)),
        }
    }

    pub(super) async fn leave_unresolved(&self) -> Problem {
        self.lease.leave_unresolved().await;
        Problem::unresolved()
    }
}
