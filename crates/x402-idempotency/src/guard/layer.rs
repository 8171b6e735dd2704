use std::{convert::Infallible, fmt};

use axum::{extract::Request, response::Response};
use tower::{Layer, Service, util::BoxCloneSyncService};

use super::{Checkpoint, Guard};
use crate::{IdempotencyService, layer::Endpoint, route::Rules};

/// A paywall with the layer outside it and the checkpoint inside. See [`Guard::protect`].
#[derive(Clone)]
pub struct GuardLayer<P> {
    guard: Guard,
    paywall: P,
    rules: Rules,
}

/// What a guarded route has that a plain one lacks.
pub(crate) struct Protection {
    pub(crate) guard: Guard,
    /// The way round the paywall, for free runs.
    pub(crate) handler: BoxCloneSyncService<Request, Response, Infallible>,
}

impl<P> GuardLayer<P> {
    pub(super) fn new(guard: Guard, paywall: P, rules: Rules) -> Self {
        Self { guard, paywall, rules }
    }
}

impl<P, S> Layer<S> for GuardLayer<P>
where
    P: Layer<Checkpoint<S>>,
    S: Service<Request, Response = Response, Error = Infallible> + Clone + Send + Sync + 'static,
    S::Future: Send,
{
    type Service = IdempotencyService<P::Service>;

    fn layer(&self, handler: S) -> Self::Service {
        let protection =
            Protection { guard: self.guard.clone(), handler: BoxCloneSyncService::new(handler.clone()) };
        let endpoint = Endpoint::new(self.guard.0.shared.clone(), self.rules.clone(), Some(protection));
        IdempotencyService::new(self.paywall.layer(Checkpoint::new(handler)), endpoint)
    }
}

impl<P> fmt::Debug for GuardLayer<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GuardLayer").finish_non_exhaustive()
    }
}
