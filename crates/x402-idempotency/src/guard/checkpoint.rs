use std::{
    convert::Infallible,
    sync::Arc,
    task::{Context, Poll},
};

use axum::{
    extract::Request,
    response::{IntoResponse, Response},
};
use futures_util::future::{BoxFuture, Either};
use http::StatusCode;
use tower::Service;

use crate::attempt::GuardSession;

/// Stands between a guarded paywall and the handler, and holds on to the handler's answer, which a
/// paywall discards when a settlement fails.
#[derive(Clone, Debug)]
pub struct Checkpoint<S> {
    pub(super) handler: S,
}

impl<S> Service<Request> for Checkpoint<S>
where
    S: Service<Request, Response = Response, Error = Infallible> + Clone + Send + 'static,
    S::Future: Send,
{
    type Response = Response;
    type Error = Infallible;
    type Future = Either<S::Future, BoxFuture<'static, Result<Response, Infallible>>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        self.handler.poll_ready(cx)
    }

    fn call(&mut self, mut request: Request) -> Self::Future {
        let Some(session) = request.extensions_mut().remove::<Arc<GuardSession>>() else {
            return Either::Left(self.handler.call(request));
        };
        let unpolled = self.handler.clone();
        let mut handler = std::mem::replace(&mut self.handler, unpolled);
        Either::Right(Box::pin(async move {
            // No paywall settles for an error status.
            let failed = || StatusCode::INTERNAL_SERVER_ERROR.into_response();
            if !session.enter_handler(request.extensions_mut()).await {
                return Ok(failed());
            }
            let Ok(response) = handler.call(request).await;
            Ok(session.stage(response).await.unwrap_or_else(|error| {
                tracing::warn!(error = ?error.to_string(), "the handler's body broke off before anything was charged");
                failed()
            }))
        }))
    }
}
