//! The engine's answers as responses.

use axum::{
    body::Body,
    response::{IntoResponse, Response},
};
use http::{HeaderValue, StatusCode, header};

use crate::{
    engine::{Served, Source},
    mcp::ToolCall,
    mpp::from_x402,
    payment::Protocol,
    purchase::Problem,
    x402::CACHE,
};

impl IntoResponse for Served {
    fn into_response(self) -> Response {
        let mark = match self.source {
            Source::Made => "MISS",
            Source::Replayed => "HIT",
            Source::Challenge | Source::Passed => return self.response,
        };
        ([(CACHE, mark)], self.response).into_response()
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        self.render(self.refusal.wire().0, "application/problem+json", self.to_json().to_string())
    }
}

impl Problem {
    /// The response to an MCP client's `call`: status 200, and a result with `isError`.
    pub fn into_tool_error(self, call: &ToolCall) -> Response {
        self.render(StatusCode::OK, "application/json", call.reply(&self.to_tool_result()))
    }

    fn render(&self, status: StatusCode, media_type: &'static str, body: impl Into<Body>) -> Response {
        let mut response = unstored(status, media_type, body);
        response
            .headers_mut()
            .extend(self.retry_after().map(|it| (header::RETRY_AFTER, HeaderValue::from(it))));
        if let Some(receipt) = &self.receipt {
            receipt.add_to(response.headers_mut());
            if receipt.protocol == Protocol::Mpp {
                from_x402(response.headers_mut());
            }
        }
        response.extensions_mut().insert(self.refusal);
        response
    }
}

pub(super) fn unstored(status: StatusCode, media_type: &'static str, body: impl Into<Body>) -> Response {
    (status, [(header::CONTENT_TYPE, media_type), (header::CACHE_CONTROL, "no-store")], body.into())
        .into_response()
}
