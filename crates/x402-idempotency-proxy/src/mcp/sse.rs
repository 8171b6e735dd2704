//! MCP over HTTP+SSE, the older transport. The app accepts a call at once, and its paywall's calls come later. The reply
//! goes on another request's stream, so it cannot be stored.

use std::time::Duration;

use axum::{
    extract::Request,
    response::{IntoResponse, Response},
};
use http::{Method, StatusCode, header::CONTENT_TYPE};
use tokio::{sync::mpsc, time::timeout};
use tokio_util::sync::CancellationToken;
use x402_idempotency::guard::{NoAnswer, Outcome};

use super::Relay;
use crate::{
    calls::Call,
    exchange::{Event, Exchange},
    facilitator::Operation,
    trial::payment_of,
};

/// Nothing shows that a paywall has refused a payment by itself, or that a tool has failed. So calls are taken for a time.
const TIME_TO_CALL: Duration = Duration::from_secs(30);
const TIME_TO_RUN_TOOL: Duration = Duration::from_secs(10 * 60);

/// Whether it is addressed as the official servers have their clients do.
pub(crate) fn is_sse_message(request: &Request) -> bool {
    let name = request.uri().path().trim_end_matches('/').rsplit('/').next();
    let mut query = request.uri().query().unwrap_or_default().split('&');
    request.method() == Method::POST
        && matches!(name, Some("messages" | "message"))
        && query.any(|pair| pair.starts_with("sessionId=") || pair.starts_with("session_id="))
        && request
            .headers()
            .get(CONTENT_TYPE)
            .is_some_and(|it| it.as_bytes().starts_with(b"application/json"))
}

/// Gives the buyer the app's 202, while the request keeps its turn.
#[derive(Clone)]
pub(super) struct Acceptance {
    pub(super) buyer: mpsc::Sender<Response>,
    /// `None` for a payment whose calls need no request.
    pub(super) last_call: Option<CancellationToken>,
}

impl Acceptance {
    pub(super) async fn hold(self, accepted: Response) -> Outcome {
        let Some(last_call) = self.last_call else { return Outcome::of(accepted) };
        _ = self.buyer.try_send(accepted);
        last_call.cancelled().await;
        over()
    }
}

/// For the guard, once no buyer is waiting.
fn over() -> Outcome {
    Outcome::of(StatusCode::ACCEPTED.into_response())
}

impl Exchange {
    pub(crate) async fn relay_late_calls(&self, mut request: Request) -> Result<Outcome, NoAnswer> {
        let (payment, last_call) =
            (payment_of(request.headers(), request.extensions()), CancellationToken::new());
        let acceptance =
            request.extensions_mut().get_mut().and_then(|relay: &mut Relay| relay.acceptance.as_mut());
        let buyer = acceptance.map(|acceptance| {
            acceptance.last_call = Some(last_call.clone());
            acceptance.buyer.clone()
        });
        let (mut forwarded, mut patience) = (self.forward(request, payment).await?, TIME_TO_CALL);
        loop {
            let Call { operation, body, headers, reply, .. } = match timeout(patience, forwarded.next()).await
            {
                Ok(Event::Call(call)) => *call,
                Ok(Event::Ended(outcome)) => return Ok(outcome),
                // The buyer has had its 202.
                Err(_) if buyer.as_ref().is_some_and(mpsc::Sender::is_closed) => return Ok(over()),
                Err(_) => return Err(NoAnswer::Slow),
            };
            let replied = self.ask_guard(operation, headers, &body).await;
            let verdict = |name: &str| replied.answer.as_ref().ok().and_then(|answer| answer[name].as_bool());
            patience = TIME_TO_CALL;
            match operation {
                Operation::Verify if verdict("isValid") == Some(true) => patience = TIME_TO_RUN_TOOL,
                // A paywall may ask again about a settlement that is pending.
                Operation::Settle if verdict("success") != Some(true) => {}
                _ => last_call.cancel(),
            }
            _ = reply.send(replied);
        }
    }
}
