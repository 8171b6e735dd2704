use std::convert::Infallible;

use axum::{extract::Request, response::Response};
use futures_util::future::BoxFuture;
use tower::Service;

/// Put it in a request's extensions where the paywall lies inside an app that may answer first, as behind a proxy.
///
/// The guard then looks for the request's purchase only once the paywall has called it, or has answered with a
/// challenge. Any other answer is the app's own, and passes. So the app's authentication guards replays too.
#[derive(Clone, Copy, Debug)]
pub struct AppFirst;

/// In the extensions of a response that did not come from the paywall or its handler.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NotReached {
    /// The app answered a free run by itself. That answer goes to the buyer, and the purchase stays as it was.
    AppAnswered,
    /// The app gave no answer. If the request names a purchase that has a record, the guard says how that stands.
    AppFailed,
}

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
