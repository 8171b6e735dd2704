//! The proxy's own answers, in the form of the engine's.

use axum::{
    body::to_bytes,
    response::{IntoResponse, Response},
};
use http::{HeaderValue, StatusCode, header};
use serde_json::{Value, json};
use x402_idempotency::Refusal;

const MAX_PROBLEM_BYTES: usize = 16 * 1024;

/// Why there is no answer from the app.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Failure {
    /// The request never reached it.
    Down,
    Broken,
    Slow,
    /// Its paywall goes round the proxy, and would charge with no record.
    Miswired,
    /// It is still working on another request with this authorization.
    Busy,
    Overloaded,
}

/// A problem's `payment`.
#[derive(Clone, Copy, Debug, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Charged {
    None,
    Unknown,
    Settled,
}

impl Failure {
    pub(crate) fn logged(self, cause: &str) -> Self {
        let (_, code, _) = self.wire();
        tracing::warn!(code, ?cause, "a request got no answer from the app");
        metrics::counter!("x402_idempotency_proxy_failures_total", "code" => code).increment(1);
        self
    }

    pub(crate) fn response(self, payment: Charged) -> Response {
        let (status, code, what) = self.wire();
        let advice = match payment {
            Charged::None => "This request was not charged. Send it again later.",
            Charged::Unknown => {
                "The purchase may be paid. Send the same request again later, with any identifier or \
                 `Idempotency-Key` that it had."
            }
            Charged::Settled => {
                "The purchase is paid. Send the same request again soon, from the same wallet and with any \
                 identifier or `Idempotency-Key` that it had."
            }
        };
        problem(status, code, &format!("{what} {advice}"), &json!(payment))
    }

    /// Names this as the cause of the engine's 503, whose `payment` and advice stay. Any other response passes.
    pub(crate) async fn explain(self, response: Response) -> Response {
        let refusal = response.extensions().get();
        if !matches!(refusal, Some(Refusal::InProgress | Refusal::PaymentUnresolved)) {
            return response;
        }
        let (head, body) = response.into_parts();
        let body = to_bytes(body, MAX_PROBLEM_BYTES).await.unwrap_or_default();
        let engines: Value = serde_json::from_slice(&body).unwrap_or_default();
        let (Some(detail), payment @ Value::String(_)) = (engines["detail"].as_str(), &engines["payment"])
        else {
            return self.response(Charged::Unknown);
        };
        let (status, code, what) = self.wire();
        let mut response = problem(status, code, &format!("{what} {detail}"), payment);
        response.headers_mut().extend(head.headers);
        response.headers_mut().remove(header::CONTENT_LENGTH);
        response
    }

    fn wire(self) -> (StatusCode, &'static str, &'static str) {
        use StatusCode as Status;

        match self {
            Self::Down => {
                (Status::BAD_GATEWAY, "upstream_unavailable", "The seller's app cannot be reached.")
            }
            Self::Broken => (Status::BAD_GATEWAY, "upstream_unavailable", "The seller's app broke off."),
            Self::Slow => (Status::GATEWAY_TIMEOUT, "upstream_timeout", "The seller's app took too long."),
            Self::Miswired => {
                (Status::BAD_GATEWAY, "upstream_misconfigured", "The seller's app is set up wrongly.")
            }
            Self::Busy => (
                Status::SERVICE_UNAVAILABLE,
                Refusal::InProgress.code(),
                "Another request with this authorization is under way.",
            ),
            Self::Overloaded => {
                (Status::SERVICE_UNAVAILABLE, Refusal::Overloaded.code(), "Too many purchases are under way.")
            }
        }
    }
}

/// For a request that is refused before its payment is read.
pub(crate) fn bad_request(detail: &str) -> Response {
    problem(StatusCode::BAD_REQUEST, "request_malformed", detail, &json!(Charged::Unknown))
}

/// For an MCP message that was not read to its end, so that it may have had a payment.
pub(crate) fn refused_unread(refusal: Refusal, limit: usize) -> Response {
    let (status, detail) = match refusal {
        Refusal::BodyTooLarge => {
            (StatusCode::PAYLOAD_TOO_LARGE, format!("No message may be over {limit} bytes."))
        }
        Refusal::Overloaded => {
            (StatusCode::SERVICE_UNAVAILABLE, "Too many large messages are under way.".into())
        }
        _ => (StatusCode::REQUEST_TIMEOUT, "The message broke off or came too slowly.".into()),
    };
    problem(status, refusal.code(), &detail, &json!(Charged::Unknown))
}

fn problem(status: StatusCode, code: &str, detail: &str, payment: &Value) -> Response {
    let body = json!({
        "title": status.canonical_reason(),
        "status": status.as_u16(),
        "code": code,
        "detail": detail,
        "payment": payment,
    });
    let headers = [(header::CONTENT_TYPE, "application/problem+json"), (header::CACHE_CONTROL, "no-store")];
    let mut response = (status, headers, body.to_string()).into_response();
    if status.is_server_error() {
        response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from_static("2"));
    }
    response
}
