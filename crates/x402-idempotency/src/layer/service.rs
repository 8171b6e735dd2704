use std::{
    convert::Infallible,
    fmt,
    sync::Arc,
    task::{Context, Poll},
};

use axum::{extract::Request, response::Response};
use tower::Service;

use super::{
    future::{Paying, ResponseFuture},
    serve::serve,
};
use crate::{
    attempt::{Endpoint, Paywall},
    base::Signals,
    wire::{challenge, has_payment},
};

/// A paywall inside the layer, plain or guarded.
#[derive(Clone)]
pub struct IdempotencyService<S> {
    paywall: S,
    endpoint: Arc<Endpoint>,
}

impl<S> IdempotencyService<S> {
    pub(crate) fn new(paywall: S, endpoint: Arc<Endpoint>) -> Self {
        Self { paywall, endpoint }
    }
}

impl<S> Service<Request> for IdempotencyService<S>
where
    S: Service<Request, Response = Response, Error = Infallible> + Clone + Send + 'static,
    S::Future: Send,
{
    type Response = Response;
    type Error = Infallible;
    type Future = ResponseFuture<S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        self.paywall.poll_ready(cx)
    }

    fn call(&mut self, request: Request) -> Self::Future {
        if !has_payment(request.headers()) {
            let (answering, required) = (self.paywall.call(request), self.endpoint.route.required);
            let passing = async move {
                let Ok(response) = answering.await;
                challenge::declare(response, required).await
            };
            return ResponseFuture::new(Box::pin(passing), None);
        }
        // The one that was polled ready is the one to call.
        let unpolled = self.paywall.clone();
        let paywall = Paywall::new(std::mem::replace(&mut self.paywall, unpolled));
        let signals = Signals::default();
        let paying = Paying::new(&self.endpoint.context, signals.clone());
        ResponseFuture::new(serve(self.endpoint.clone(), paywall, request, signals), Some(paying))
    }
}

impl<S> fmt::Debug for IdempotencyService<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("IdempotencyService").finish_non_exhaustive()
    }
}
