//! A refusal as a response.

use axum::response::{IntoResponse, Response};
use http::{HeaderValue, StatusCode, header};
use serde_json::json;

use crate::{
    base::telemetry,
    engine::{Problem, Refusal},
};

pub(super) const PROBLEM_JSON: &str = "application/problem+json";

impl Problem {
    pub(crate) fn to_json(&self) -> serde_json::Value {
        let (status, code) = self.refusal.wire();
        let mut body = json!({
            "title": status.canonical_reason(),
            "status": status.as_u16(),
            "code": code,
            "detail": format!("{} {}", self.detail, self.advice).trim_end(),
            "payment": self.payment,
        });
        if !self.differs.is_empty() {
            body["differs"] = json!(self.differs);
        }
        body
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let (status, code) = self.refusal.wire();
        telemetry::outcome(code);
        let mut response = json_response(status, PROBLEM_JSON, &self.to_json());
        let Self { refusal, receipt, pause, .. } = self;
        if status == StatusCode::SERVICE_UNAVAILABLE {
            let usual = if refusal == Refusal::StoreFull { 30 } else { 2 };
            response.headers_mut().insert(header::RETRY_AFTER, pause.unwrap_or(usual).into());
        }
        if let Some(receipt) = receipt {
            receipt.add_to(response.headers_mut());
        }
        response.extensions_mut().insert(refusal);
        response
    }
}

pub(crate) fn json_response(
    status: StatusCode,
    media_type: &'static str,
    body: &serde_json::Value,
) -> Response {
    let headers = [
        (header::CONTENT_TYPE, HeaderValue::from_static(media_type)),
        (header::CACHE_CONTROL, HeaderValue::from_static("no-store")),
    ];
    (status, headers, body.to_string()).into_response()
}
