use std::{
    convert::Infallible,
    sync::{Arc, Mutex},
    task::{Context, Poll},
};

use axum::{
    extract::Request,
    response::{IntoResponse, Response},
};
use futures_util::{
    FutureExt,
    future::{BoxFuture, Either},
};
use http::StatusCode;
use tower::Service;

use crate::{
    base::lock,
    engine::{GuardSession, Outcome, Staged},
    mcp::ReplyWatch,
    purchase::NoAnswer,
};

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
        if request.extensions().get::<Arc<GuardSession>>().is_none() {
            return Either::Left(self.handler.call(request));
        }
        let (unpolled, withheld) = (self.handler.clone(), request.extensions_mut().remove::<WithheldReply>());
        let mut handler = std::mem::replace(&mut self.handler, unpolled);
        Either::Right(Box::pin(async move {
            let handling = move |request| handler.call(request).map(|Ok(response)| response);
            match run_handler(request, handling).await {
                Outcome::Goods(response) => return Ok(response),
                Outcome::Failure(reply) => *lock(&withheld.unwrap_or_default().0) = Some(reply),
                Outcome::Challenge(_) | Outcome::NoAnswer(_) => {}
            }
            // No paywall settles when its handler has failed.
            Ok(StatusCode::INTERNAL_SERVER_ERROR.into_response())
        }))
    }
}

/// A call's reply that is an error under a status of success. The paywall would charge for it, so it goes round that.
#[derive(Clone, Default)]
pub(super) struct WithheldReply(Arc<Mutex<Option<Response>>>);

impl WithheldReply {
    pub(super) fn take(&self) -> Option<Response> {
        lock(&self.0).take()
    }
}

/// Does what a [`Checkpoint`] does, for a [`Paywall`](crate::guard::Paywall) that calls its handler by itself. The
/// `request` is the one that it was given to sell.
///
/// The handler's response is [`Goods`](Outcome::Goods) for the paywall to judge, unless it is a JSON-RPC reply that has
/// failed before anything was charged. With no answer, the paywall must not settle.
pub async fn run_handler<F>(mut request: Request, handler: impl FnOnce(Request) -> F) -> Outcome
where
    F: Future<Output = Response>,
{
    let extensions = request.extensions_mut();
    let (session, watch) = (extensions.remove::<Arc<GuardSession>>(), extensions.remove::<ReplyWatch>());
    let Some(session) = session else { return Outcome::Goods(handler(request).await) };
    if !session.enter_handler(extensions).await {
        return Outcome::NoAnswer(NoAnswer::Down);
    }
    let response = watch.iter().fold(handler(request).await, |response, watch| watch.apply(response));
    match session.stage(response).await {
        Ok(Staged::Failed(reply)) if watch.is_some() => Outcome::Failure(reply),
        Ok(Staged::ForSale(response) | Staged::Failed(response)) => Outcome::Goods(response),
        Err(error) => {
            tracing::warn!(error = ?error.to_string(), "the handler's body broke off before anything was charged");
            Outcome::NoAnswer(NoAnswer::Broken)
        }
    }
}
