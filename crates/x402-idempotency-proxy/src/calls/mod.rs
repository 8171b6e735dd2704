//! The inner listener, which the app's paywall takes for its facilitator. It also has health and metrics.

mod call;
mod switchboard;
mod terms;
mod wiring;

pub(crate) use self::{
    call::{Call, Reply},
    switchboard::{Switchboard, Turn},
    terms::{ShownTerms, turn_of},
    wiring::{PaidRoute, Wiring},
};

use std::{sync::Arc, time::Duration};

use axum::{
    body::to_bytes,
    extract::Request,
    response::{IntoResponse, Response},
};
use http::{Method, StatusCode, header::CONTENT_TYPE};
use serde_json::{Value, json};
use tokio::{sync::oneshot, time::timeout};
use tokio_util::sync::CancellationToken;
use x402_idempotency::guard::GuardError;

use self::call::Subject;
use crate::facilitator::{EXTENSION_RESPONSES, Facilitator, Operation};

const MAX_CALL_BYTES: usize = 256 * 1024;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) type RenderMetrics = Box<dyn Fn() -> String + Send + Sync>;

pub(crate) struct InnerListener {
    pub(crate) switchboard: Arc<Switchboard>,
    pub(crate) facilitator: Arc<Facilitator>,
    pub(crate) metrics: Option<RenderMetrics>,
    pub(crate) draining: CancellationToken,
}

impl InnerListener {
    pub(crate) async fn answer(&self, request: Request) -> Response {
        // A paywall's URL may have kept the path of the real facilitator's.
        let name = request.uri().path().rsplit('/').next().unwrap_or_default();
        match (request.method(), name, &self.metrics) {
            (&Method::POST, "verify", _) => self.call(Operation::Verify, request).await,
            (&Method::POST, "settle", _) => self.call(Operation::Settle, request).await,
            (&Method::GET, "supported", _) => self.supported(request).await,
            (&Method::GET | &Method::HEAD, "health" | "healthz", _) => match self.draining.is_cancelled() {
                true => json_response(StatusCode::SERVICE_UNAVAILABLE, &json!({ "status": "draining" })),
                false => json_response(StatusCode::OK, &json!({ "status": "ok" })),
            },
            (&Method::GET, "metrics", Some(render)) => {
                ([(CONTENT_TYPE, "text/plain; version=0.0.4")], render()).into_response()
            }
            _ => error(
                StatusCode::NOT_FOUND,
                "this listener has POST /verify and /settle, and GET /supported, /health and /metrics",
            ),
        }
    }

    async fn supported(&self, request: Request) -> Response {
        self.facilitator.supported(request.into_parts().0.headers).await.unwrap_or_else(|cause| {
            tracing::warn!(error = ?cause.to_string(), "the facilitator did not say what it supports");
            error(StatusCode::BAD_GATEWAY, "the facilitator gave no answer")
        })
    }

    async fn call(&self, operation: Operation, request: Request) -> Response {
        let (outcome, response) = self.put_through(operation, request).await;
        let labels = [("operation", operation.name()), ("outcome", outcome)];
        metrics::counter!("x402_idempotency_proxy_calls_total", &labels).increment(1);
        response
    }

    /// The outcome, for metrics, and the paywall's answer. A refusal has no verdict, since none is known.
    async fn put_through(&self, operation: Operation, request: Request) -> (&'static str, Response) {
        let (head, body) = request.into_parts();
        let body = timeout(BODY_TIMEOUT, to_bytes(body, MAX_CALL_BYTES)).await.ok().and_then(Result::ok);
        let body = body.and_then(|body| String::from_utf8(body.into()).ok()).unwrap_or_default();
        let Some(subject) = Subject::of(&body) else {
            let problem = "send JSON of at most 256 KiB, with `paymentPayload` and `paymentRequirements`";
            return ("malformed", error(StatusCode::BAD_REQUEST, problem));
        };
        let Some(channel) = self.switchboard.channel(&turn_of(&subject.authorization)) else {
            tracing::warn!(
                operation = operation.name(),
                "refused a call that matches no request under way; buyers must reach the app through this \
                 proxy, and its paywall must settle before it answers"
            );
            return ("unmatched", error(StatusCode::CONFLICT, "no request with this payment is under way"));
        };
        let (reply, replied) = oneshot::channel();
        _ = channel.calls.try_send(Call {
            operation,
            asked: subject.authorization.clone(),
            body,
            headers: head.headers,
            reply,
        });
        match channel.cut.run_until_cancelled(replied).await {
            Some(Ok(Reply { answer: Ok(mut answer), extension_responses })) => {
                if operation == Operation::Settle {
                    subject.complete(&mut answer);
                }
                let mut response = json_response(StatusCode::OK, &answer);
                response.headers_mut().extend(extension_responses.map(|value| (EXTENSION_RESPONSES, value)));
                ("answered", response)
            }
            Some(Ok(Reply { answer: Err(GuardError::Timeout | GuardError::Facilitator(_)), .. })) => {
                ("failed", error(StatusCode::BAD_GATEWAY, "the facilitator gave no answer"))
            }
            _ => ("refused", error(StatusCode::CONFLICT, "the proxy answers this buyer by itself")),
        }
    }
}

fn error(status: StatusCode, message: &str) -> Response {
    json_response(status, &json!({ "error": format!("x402-idempotency proxy: {message}") }))
}

fn json_response(status: StatusCode, body: &Value) -> Response {
    (status, [(CONTENT_TYPE, "application/json")], body.to_string()).into_response()
}
