use std::convert::Infallible;

use axum::{extract::Request, response::Response};
use futures_util::future::BoxFuture;
use tower::Service;

/// The service inside the layer, once it has been polled ready.
pub(crate) struct Paywall(Box<dyn FnOnce(Request) -> BoxFuture<'static, Response> + Send>);

impl Paywall {
    pub(crate) fn new<S>(mut service: S) -> Self
    where
        S: Service<Request, Response = Response, Error = Infallible, Future: Send> + Send + 'static,
    {
        Self(Box::new(|request| {
            Box::pin(async move {
                let Ok(response) = service.call(request).await;
                response
            })
        }))
    }

    /// Calls it on the first poll, so that a panic or a task-local round the future covers the call.
    pub(super) fn answer(self, request: Request) -> BoxFuture<'static, Response> {
        (self.0)(request)
    }
}
