//! The proxy's side of a check.

use std::{sync::Arc, time::Duration};

use axum::{
    body::to_bytes,
    extract::Request,
    response::{IntoResponse, Response},
};
use http::{
    HeaderName,
    header::{CACHE_CONTROL, CONTENT_TYPE},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::timeout;
use x402_idempotency::guard::{Problem, ToolCall};

use crate::{
    exchange::{Exchange, Upstream},
    trial::{Trial, Tried, payment_of},
};

/// Marks a check's request, and the proxy's answer to one. As a JSON object it asks about a kind of payment, as a call names that.
pub(crate) const MARK: HeaderName = HeaderName::from_static("x402-idempotency-check");

const MAX_BODY_BYTES: usize = 64 * 1024;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);

/// Anybody can ask for one, so it holds no address, key or message.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Report {
    /// `None` if the facilitators did not say.
    pub(super) is_offered: Option<bool>,
    pub(super) has_called: bool,
    /// Whether that call asked for something else than the payment showed.
    pub(super) has_other_terms: bool,
    pub(super) lacks_node: bool,
    /// Of the app's answer, if it made no call.
    pub(super) app_status: Option<u16>,
    /// Whether the facilitator judged the payment, for better or worse.
    pub(super) has_verdict: bool,
}

pub(crate) async fn answer(upstream: &Arc<Upstream>, kind: &Value, request: Request) -> Response {
    let (mut report, mut paywalls) = (Report { lacks_node: upstream.lacks_node, ..Report::default() }, None);
    let (head, body) = request.into_parts();
    let body = timeout(BODY_TIMEOUT, to_bytes(body, MAX_BODY_BYTES)).await.ok().and_then(Result::ok);
    let Some(body) = body.filter(|body| !ToolCall::read(body).is_some_and(|call| call.has_payment())) else {
        return Problem::malformed_request(
            "Send a check with at most 64 KiB of body, and its payment in a header.",
        )
        .into_response();
    };
    let mut request = Request::from_parts(head, body.into());
    if payment_of(request.headers(), request.extensions()).is_some() {
        let exchange = Exchange::begin(upstream.clone(), false, &mut request);
        match async { Trial::of(&exchange, request).await?.0.run_for_check().await }.await {
            Ok(Tried::Called(Some(call))) => {
                paywalls = Some(call.headers.clone());
                report.has_called = true;
                report.has_verdict = upstream.facilitators.has_verdict(call.headers, call.body).await;
            }
            Ok(Tried::Called(None)) => (report.has_called, report.has_other_terms) = (true, true),
            Ok(Tried::Answered(outcome)) => {
                report.app_status = outcome.response().map(|it| it.status().as_u16())
            }
            Ok(Tried::Impossible) | Err(_) => {}
        }
    }
    report.is_offered = upstream.facilitators.offer(paywalls, kind).await;
    let json = serde_json::to_string(&report).unwrap_or_default();
    ([(CONTENT_TYPE, "application/json"), (CACHE_CONTROL, "no-store")], json).into_response()
}
