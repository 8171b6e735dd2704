use std::{convert::Infallible, fmt, sync::Arc};

use axum::{extract::Request, response::Response};
use tower::{Layer, Service, util::BoxCloneSyncService};

use super::checkpoint::Checkpoint;
use crate::{
    attempt::{Endpoint, Mode, Protection},
    engine::GuardCore,
    layer::IdempotencyService,
    route::RouteSettings,
};

/// A paywall with the layer outside it and the checkpoint inside. See [`Guard::protect`](super::Guard::protect).
#[derive(Clone)]
pub struct GuardLayer<P> {
    pub(super) guard: Arc<GuardCore>,
    pub(super) paywall: P,
    pub(super) route: RouteSettings,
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
        let endpoint =
            Endpoint::new(self.guard.context.clone(), self.route.clone(), Mode::Guarded(protection));
        IdempotencyService::new(self.paywall.layer(Checkpoint { handler }), endpoint)
    }
}

impl<P> fmt::Debug for GuardLayer<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GuardLayer").finish_non_exhaustive()
    }
}
