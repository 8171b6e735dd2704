//! A refusal as a tool's error, since an error status would end an MCP client's session.

use http::HeaderMap;
use serde_json::{Value, json};

use super::{call::ToolCall, watch::SESSION};
use crate::{
    purchase::Problem,
    x402::{META_RECEIPT, ReceiptHeader},
};

/// The key of a refusal's fields in its result's `_meta`.
const META_PROBLEM: &str = "x402-idempotency/problem";

/// Whether a request is an MCP client's.
pub(crate) fn is_mcp_client(headers: &HeaderMap) -> bool {
    ["mcp-protocol-version", SESSION].iter().any(|name| headers.contains_key(*name))
}

impl Problem {
    /// The JSON of a tool's result with `isError`. It has no terms, so no client takes it for a challenge, and no
    /// `structuredContent`, which a client would check against the tool's output schema.
    pub fn to_tool_result(&self) -> Value {
        let mut fields = self.to_json();
        if let Some(seconds) = self.retry_after() {
            fields["retryAfter"] = seconds.into();
        }
        let mut result = json!({
            "resultType": "complete",
            "isError": true,
            "content": [{ "type": "text", "text": fields.to_string() }],
            "_meta": { META_PROBLEM: fields },
        });
        if let Some(receipt) = self.receipt.as_ref().and_then(ReceiptHeader::decode) {
            result["_meta"][META_RECEIPT] = receipt.as_json().clone();
        }
        result
    }
}

impl ToolCall {
    pub(crate) fn reply(&self, result: &Value) -> Vec<u8> {
        [br#"{"jsonrpc":"2.0","id":"#, self.id(), br#","result":"#, result.to_string().as_bytes(), b"}"]
            .concat()
    }
}
