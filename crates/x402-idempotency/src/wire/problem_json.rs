//! A refusal as a response.

use axum::response::{IntoResponse, Response};
use http::{HeaderValue, StatusCode, header};
use serde_json::json;

use crate::{
    base::telemetry,
    engine::{Problem, Refusal},
};

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let Self { refusal, payment, detail, advice, differs, receipt, pause, .. } = self;
        let (status, code) = refusal.wire();
        telemetry::outcome(code);
        let mut body = json!({
            "title": status.canonical_reason(),
            "status": status.as_u16(),
            "code": code,
            "detail": format!("{detail} {advice}").trim_end(),
            "payment": payment,
        });
        if !differs.is_empty() {
            body["differs"] = json!(differs);
        }
        let mut response = json_response(status, "application/problem+json", &body);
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
