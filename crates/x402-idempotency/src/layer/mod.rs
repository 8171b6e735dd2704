//! A request's way through the layer.
//!
//! 1. [`service`] lets a request with no payment through, and hands any other to [`serve`].
//! 2. [`serve`] reads the payment and, through [`intake`], the body.
//! 3. [`turn`] claims the purchase, or else replays, refuses, [`wait`]s or recovers.
//! 4. A request that owns the purchase goes on to [`crate::attempt`].

mod admit;
mod future;
mod intake;
mod serve;
mod service;
mod turn;
mod wait;

use std::{
    fmt,
    sync::{Arc, Once, atomic::Ordering},
};

use tower::Layer;

pub(crate) use self::wait::Watches;
pub use self::{future::ResponseFuture, service::IdempotencyService};
use crate::{Idempotency, Plain, Route, guard::Protection, route::Rules, shared::Shared};

/// The plain layer. See [`Idempotency::layer`].
#[derive(Clone)]
pub struct IdempotencyLayer(Arc<Endpoint>);

/// A route's settings, and what it runs on.
pub(crate) struct Endpoint {
    pub(crate) shared: Arc<Shared>,
    pub(crate) rules: Rules,
    /// `None` on a plain route.
    pub(crate) protection: Option<Protection>,
    pub(crate) unproven_warning: Once,
}

impl Endpoint {
    pub(crate) fn new(shared: Arc<Shared>, mut rules: Rules, protection: Option<Protection>) -> Arc<Self> {
        rules.powers.guarded = protection.is_some();
        shared.has_scoped_route.fetch_or(rules.scope.is_some(), Ordering::Relaxed);
        Arc::new(Self { shared, rules, protection, unproven_warning: Once::new() })
    }
}

impl IdempotencyLayer {
    pub(crate) fn new(idempotency: &Idempotency, route: Route<Plain>) -> Self {
        Self(Endpoint::new(idempotency.0.clone(), route.0, None))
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
