//! The inner listener, which the app's paywall takes for its facilitator. It also answers probes.

mod call;
mod path;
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
    body::{Body, to_bytes},
    extract::Request,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use http::{
    HeaderMap, Method, StatusCode,
    header::{CONTENT_LENGTH, CONTENT_TYPE},
};
use serde_json::{Value, json};
use tokio::{sync::oneshot, time::timeout};
use x402_idempotency::{
    BoxError,
    guard::{GuardError, is_passed_call},
};

use self::{call::Subject, path::Path};
use crate::{
    facilitator::{Facilitators, Operation},
    probes::Probes,
};

/// A protected call is kept in its purchase's record.
const MAX_PROTECTED_BYTES: usize = 256 * 1024;
/// A channel manager's claim takes about 700 bytes a voucher, so this is over 10,000 of them.
const MAX_BODY_BYTES: usize = 8 * 1024 * 1024;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct InnerListener {
    pub(crate) switchboard: Arc<Switchboard>,
    pub(crate) facilitators: Arc<Facilitators>,
    pub(crate) probes: Arc<Probes>,
}

impl InnerListener {
    pub(crate) async fn answer(&self, request: Request) -> Response {
        let path = Path::new(request.uri().path());
        match (request.method().clone(), path.name()) {
            (Method::POST, "verify") => self.call(Operation::Verify, request).await,
            (Method::POST, "settle") => self.call(Operation::Settle, request).await,
            (Method::GET, "supported") => {
                relayed(self.facilitators.supported(request.into_parts().0.headers).await)
            }
            (_, "verify" | "settle") => not_found(),
            (method, name) => match self.probes.page(method, name).await {
                Some(page) => page,
                None if name == "metrics" => not_found(),
                None => self.relay(&path, request).await,
            },
        }
    }

    /// Passes on a request for another of the facilitator's endpoints, unless it could settle behind the guard's back.
    async fn relay(&self, path: &Path, request: Request) -> Response {
        let (head, body) = request.into_parts();
        let body = match head.method {
            _ if !path.stays_below() => return not_found(),
            Method::GET | Method::HEAD => Some(Bytes::new()),
            Method::POST | Method::PUT | Method::PATCH | Method::DELETE if !path.may_settle() => {
                read(body).await
            }
            _ => return not_found(),
        };
        let Some(body) = body else { return error(StatusCode::BAD_REQUEST, "send at most 8 MiB") };
        if str::from_utf8(&body).is_ok_and(|text| Subject::of(text).is_some() && !is_passed_call(text)) {
            return error(StatusCode::CONFLICT, "this payment may go only to /verify and /settle");
        }
        relayed(self.facilitators.relay(head, body).await)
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
        let body = read(body).await.and_then(|body| String::from_utf8(body.into()).ok()).unwrap_or_default();
        if is_passed_call(&body) {
            return ("passed", relayed(self.facilitators.call(operation, head.headers, body).await));
        }
        let Some(subject) = Some(&*body).filter(|it| it.len() <= MAX_PROTECTED_BYTES).and_then(Subject::of)
        else {
            let problem = "send JSON with `paymentPayload` and `paymentRequirements`, of at most 256 KiB for a \
                           protected payment and 8 MiB for any other";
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
            body: body.clone(),
            headers: head.headers,
            reply,
        });
        let reply = channel.cut.run_until_cancelled(replied).await.and_then(Result::ok);
        tell(operation, &subject, reply.unwrap_or(Reply { answer: Err(GuardError::Refused), heard: None }))
    }
}

/// What the paywall hears of a call that the guard has had, with its outcome.
fn tell(
    operation: Operation,
    subject: &Subject<'_>,
    Reply { answer, heard }: Reply,
) -> (&'static str, Response) {
    let outcome = match answer {
        Ok(_) => "answered",
        Err(GuardError::Timeout | GuardError::Facilitator(_)) => "failed",
        Err(_) => return ("refused", error(StatusCode::CONFLICT, "the proxy answers this buyer by itself")),
    };
    let own = heard.filter(|heard| heard.operation == operation).map(|heard| heard.response);
    let response = match (answer, own) {
        // A paywall throws on these. Under any other status it might take for a success what the guard did not.
        (_, Some(own)) if own.status().as_u16() >= 400 => own.map(Body::from),
        (Ok(mut answer), own) => {
            if operation == Operation::Settle {
                subject.complete(&mut answer);
            }
            let mut headers = own.map_or_else(HeaderMap::new, |own| own.into_parts().0.headers);
            headers.remove(CONTENT_LENGTH);
            headers.remove(CONTENT_TYPE);
            (headers, json_response(StatusCode::OK, &answer)).into_response()
        }
        (Err(_), _) => no_answer(),
    };
    (outcome, response)
}

async fn read(body: Body) -> Option<Bytes> {
    timeout(BODY_TIMEOUT, to_bytes(body, MAX_BODY_BYTES)).await.ok()?.ok()
}

fn relayed(response: Result<Response, BoxError>) -> Response {
    response.unwrap_or_else(|cause| {
        tracing::warn!(error = ?cause.to_string(), "a request that was passed to the facilitator got no answer");
        no_answer()
    })
}

fn no_answer() -> Response {
    error(StatusCode::BAD_GATEWAY, "the facilitator gave no answer")
}

fn not_found() -> Response {
    error(StatusCode::NOT_FOUND, "this listener neither has that method and path, nor relays it")
}

pub(crate) fn error(status: StatusCode, message: &str) -> Response {
    json_response(status, &json!({ "error": format!("x402-idempotency proxy: {message}") }))
}

fn json_response(status: StatusCode, body: &Value) -> Response {
    (status, [(CONTENT_TYPE, "application/json")], body.to_string()).into_response()
}
