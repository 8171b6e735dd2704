//! An MCP tool call as a paid request, and a refusal as that tool's error.

use axum::{
    extract::Request,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use http::{
    HeaderValue, StatusCode,
    header::{CONTENT_LENGTH, CONTENT_TYPE, RETRY_AFTER},
};
use serde_json::{Value, json};

use super::problem_json::PROBLEM_JSON;
use crate::{
    base::body,
    engine::Problem,
    protocol::{InvalidPayment, PAYMENT_SIGNATURE, Receipt, encoding},
    record::Charged,
    rpc::{Call, Envelope, SESSION},
};

const MAX_PROBLEM_BYTES: usize = 16 * 1024;

/// An MCP `tools/call`, for putting a guard round a paywall that takes its payment from `_meta`.
///
/// The proxy and the `mcp` feature of `x402-idempotency-r402` are built on this.
#[derive(Debug)]
pub struct ToolCall {
    id: Bytes,
    payment: Option<HeaderValue>,
    is_ambiguous: bool,
}

/// Marks a request whose refusals a [`ToolCall`] will translate.
#[derive(Clone)]
struct Translated;

impl ToolCall {
    /// How much of a call is worth reading only to refuse it, since its `id` can come last.
    pub const MAX_BYTES: usize = 16 << 20;
    /// The key of a receipt in a result's `_meta`.
    pub const RECEIPT: &str = "x402/payment-response";

    /// `None` unless `body` is one `tools/call` with an `id`.
    pub fn read(body: &[u8]) -> Option<Self> {
        let Envelope { id, payment } = Envelope::read(body)?;
        let payment = payment.map(|payment| encoding::encode(payment.as_bytes()));
        Some(Self { id, is_ambiguous: payment.is_some() && Call::read(body).is_none(), payment })
    }

    /// The call's `id`, as JSON.
    pub fn id(&self) -> &[u8] {
        &self.id
    }

    /// Whether its `_meta` has a payment.
    pub fn has_payment(&self) -> bool {
        self.payment.is_some()
    }

    /// Adds the payment to the call's `request` as a header, and gives that to a guarded service whose route
    /// reads [JSON-RPC](crate::Route::json_rpc). A refusal comes back with status 200, as a result with `isError`.
    pub async fn send<F>(&self, mut request: Request, guarded: impl FnOnce(Request) -> F) -> Response
    where
        F: Future<Output = Response>,
    {
        if self.is_ambiguous {
            let problem = Problem::from(InvalidPayment("its call has a key twice, or nests too deep"));
            let problem = problem.charged(Charged::Unknown);
            return tool_error(&self.id, problem.to_json(), problem.into_response());
        }
        if let Some(payment) = &self.payment {
            // Beside any that is there, so that two that differ are refused.
            request.headers_mut().append(PAYMENT_SIGNATURE, payment.clone());
        }
        request.extensions_mut().insert(Translated);
        let response = guarded(request).await;
        let is_problem = response.headers().get(CONTENT_TYPE).is_some_and(|it| it == PROBLEM_JSON);
        if !is_problem || !body::fits(response.body(), MAX_PROBLEM_BYTES) {
            return response;
        }
        let (head, content) = response.into_parts();
        let whole = body::read(content).await.unwrap_or_default();
        let problem: Value = serde_json::from_slice(&whole.data).unwrap_or_default();
        let response = Response::from_parts(head, whole.into_body());
        // An app's own problem, such as a 401, is for the client's transport.
        if problem["payment"].is_string() { tool_error(&self.id, problem, response) } else { response }
    }
}

/// Whether a request is an MCP client's, and nothing further out speaks to that.
pub(crate) fn wants_tool_errors(request: &Request) -> bool {
    let is_mcp = ["mcp-protocol-version", SESSION].iter().any(|name| request.headers().contains_key(*name));
    is_mcp && request.extensions().get::<Translated>().is_none()
}

/// `refusal` as a result. It has no `accepts`, so no client takes it for a challenge.
pub(crate) fn tool_error(id: &[u8], mut problem: Value, refusal: Response) -> Response {
    let (mut head, _) = refusal.into_parts();
    if let Some(seconds) = head.headers.get(RETRY_AFTER).and_then(|it| it.to_str().ok()?.parse::<u32>().ok())
    {
        problem["retryAfter"] = seconds.into();
    }
    let mut result = json!({
        "resultType": "complete",
        "isError": true,
        "content": [{ "type": "text", "text": problem.to_string() }],
        "structuredContent": problem,
    });
    if let Some(receipt) = Receipt::from_headers(&head.headers) {
        result["_meta"] = json!({ ToolCall::RECEIPT: receipt.as_json() });
    }
    head.status = StatusCode::OK;
    head.headers.remove(CONTENT_LENGTH);
    head.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    let reply =
        [br#"{"jsonrpc":"2.0","id":"#, id, br#","result":"#, result.to_string().as_bytes(), b"}"].concat();
    Response::from_parts(head, reply.into())
}
