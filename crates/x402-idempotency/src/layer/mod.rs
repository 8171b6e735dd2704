//! A request's way through the layer.
//!
//! 1. [`service`] lets a request with no payment through, and hands any other to [`serve`].
//! 2. [`serve`] reads the payment. One with an identifier goes to [`identified`], and one without to [`any_buyer`],
//!    which finds its purchase. Both read the body through [`request_body`].
//! 3. [`claim`] claims the purchase. Otherwise [`found`] puts the record and the request before
//!    [`Record::step`](crate::record::Record::step), and [`retry`] does what that says: replay, refuse, recover or [`wait`].
//! 4. A request that owns the purchase goes on to [`crate::attempt`].

mod admission;
mod any_buyer;
mod claim;
mod differences;
mod found;
mod future;
mod identified;
mod paid_request;
mod request_body;
mod retry;
mod serve;
mod service;
mod unverified;
mod wait;

use std::{fmt, sync::Arc};

use tower::Layer;

pub use self::{future::ResponseFuture, service::IdempotencyService};
use crate::{
    attempt::{Endpoint, Mode},
    engine::Context,
    route::{Plain, Route},
};

/// The plain layer. See [`Idempotency::layer`](crate::Idempotency::layer).
#[derive(Clone)]
pub struct IdempotencyLayer(Arc<Endpoint>);

impl IdempotencyLayer {
    pub(crate) fn new(context: Arc<Context>, route: Route<Plain>) -> Self {
        Self(Endpoint::new(context, route.0, Mode::Plain))
    }
}

impl<S> Layer<S> for IdempotencyLayer {
    type Service = IdempotencyService<S>;

    fn layer(&self, paywall: S) -> Self::Service {
        IdempotencyService::new(paywall, self.0.clone())
    }
}

impl fmt::Debug for IdempotencyLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("IdempotencyLayer").finish_non_exhaustive()
    }
}
