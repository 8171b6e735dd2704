//! A path that is an MCP endpoint.
//!
//! A tool's paywall takes its payment from the call and gives its answer in the reply, all under status 200. So a
//! call is read before the guard sees it, and the app has not answered until its reply has come.

mod answers;
mod cancellations;
mod events;
mod reply;
mod sse;

pub(crate) use self::{cancellations::Cancellable, reply::Relay, sse::is_sse_message};

use std::sync::Arc;

use axum::{
    extract::Request,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use http::header::CONTENT_LENGTH;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
use x402_idempotency::guard::GuardedRoute;

use self::{answers::AnswerBudget, cancellations::Cancellations, sse::Acceptance};
use crate::trial::has_payment;

pub(crate) struct Mcp {
    answers: AnswerBudget,
    cancellations: Arc<Cancellations>,
}

impl Mcp {
    pub(crate) fn new() -> Self {
        Self { answers: AnswerBudget::new(), cancellations: Arc::default() }
    }

    /// Answers a `POST`. `guarded` is the path's service, which finds a [`Relay`] in the request if that is a paid call.
    pub(crate) async fn answer<F>(
        &self,
        route: &GuardedRoute,
        mut request: Request,
        guarded: impl FnOnce(Request) -> F,
    ) -> Response
    where
        F: Future<Output = Response> + Send + 'static,
    {
        let mut message = match route.read_message(&mut request).await {
            Ok(message) => message,
            Err(problem) => return problem.into_response(),
        };
        if let Some(harmless) = self.cancellations.note(request.headers(), &message.bytes) {
            request.headers_mut().insert(CONTENT_LENGTH, harmless.len().into());
            *request.body_mut() = harmless.into();
        }
        let Some(call) =
            message.call.take().filter(|call| call.has_payment() || has_payment(request.headers()))
        else {
            return guarded(request).await;
        };
        let (id, cancellable) =
            (Bytes::copy_from_slice(call.id()), self.cancellations.watch(request.headers(), call.id()));
        let hung_up = cancellable.hung_up.clone();
        request.extensions_mut().insert(cancellable.for_guard.clone());
        let (mut relay, interim) = Relay::new(call, cancellable, self.answers.clone());
        let (buyer, mut accepted) = mpsc::channel(1);
        relay.acceptance = is_sse_message(&request).then_some(Acceptance { buyer, last_call: None });
        request.extensions_mut().insert(relay);
        // A task, so that a buyer that reads slowly holds nothing up. To drop it is to hang up.
        let answering = tokio::spawn(hung_up.run_until_cancelled_owned(guarded(request)));
        tokio::select! {
            biased;
            // The guard goes on by itself, as after any hang-up.
            Some(accepted) = accepted.recv() => accepted,
            response = events::follow(id, interim, AbortOnDropHandle::new(answering)) => response,
        }
    }
}
