//! What a paid tool's reply says, all under status 200.

use std::collections::BTreeMap;

use axum::response::Response;
use serde_json::value::RawValue;

use super::call::ToolCall;
use crate::{
    engine::{FailedCall, Outcome},
    x402::{META_RECEIPT, Receipt, ReceiptHeader, has_terms},
};

impl ToolCall {
    /// Whether a message is a reply, and not a request or a notification that comes before one.
    pub fn is_reply(message: &str) -> bool {
        ["result", "error"].iter().any(|key| member(message, key).is_some())
    }

    /// What came of a call whose `response` holds `reply`. A receipt in the reply is added to the headers.
    pub fn outcome(reply: &str, mut response: Response) -> Outcome {
        let result = member(reply, "result").unwrap_or_default();
        let is_error = result.is_empty() || member(result, "isError") == Some("true");
        let receipt_in = |key| member(member(result, key)?, META_RECEIPT).map(ReceiptHeader::of_json);
        // Python's paywall puts a failed settlement's receipt in its challenge. Anything else there is the tool's own.
        let failure = receipt_in("structuredContent").filter(|it| is_error && it.is_failure());
        if let Some(receipt) = receipt_in("_meta").or(failure)
            && Receipt::from_headers(response.headers()).is_none()
        {
            receipt.add_to(response.headers_mut());
        }
        if is_error {
            response.extensions_mut().insert(FailedCall);
        }
        if is_error && has_terms(reply) { Outcome::Challenge(response) } else { Outcome::Goods(response) }
    }
}

/// The JSON of one member of an object, unless that is `null`.
fn member<'a>(object: &'a str, key: &str) -> Option<&'a str> {
    let members: BTreeMap<String, &RawValue> = serde_json::from_str(object).ok()?;
    members.get(key).map(|value| value.get()).filter(|value| *value != "null")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_tools_own_output_is_no_receipt() {
        let receipt = |success| json!({ META_RECEIPT: { "success": success } });
        for (result, expected) in [
            (json!({ "_meta": receipt(true) }), Some(true)),
            (json!({ "isError": true, "structuredContent": receipt(false) }), Some(false)),
            (json!({ "isError": true, "structuredContent": receipt(true) }), None),
            (json!({ "structuredContent": receipt(true) }), None),
            (json!({ "structuredContent": receipt(false) }), None),
        ] {
            let outcome = ToolCall::outcome(&json!({ "result": result }).to_string(), Response::default());
            assert_eq!(outcome.receipt().map(|it| it.is_success()), expected, "{result}");
        }
    }

    #[test]
    fn a_tools_error_is_a_failure_although_its_status_is_not() {
        for (reply, has_failed) in [
            (json!({ "result": { "content": [] } }), false),
            (json!({ "result": { "isError": true } }), true),
            (json!({ "error": { "code": -32603 } }), true),
        ] {
            assert_eq!(
                ToolCall::outcome(&reply.to_string(), Response::default()).has_failed(),
                has_failed,
                "{reply}"
            );
        }
    }

    #[test]
    fn every_form_of_challenge_is_one_to_the_guard() {
        let terms = json!({ "x402Version": 2, "accepts": [{}] });
        let text = json!([{ "type": "text", "text": format!("Error executing tool: {terms}") }]);
        for (reply, expected) in [
            (json!({ "result": { "isError": true, "structuredContent": terms } }), true),
            (json!({ "result": { "isError": true, "content": text } }), true),
            (json!({ "error": { "code": 402, "data": terms } }), true),
            (json!({ "error": { "code": -32042, "data": { "x402": terms } } }), true),
            (json!({ "result": { "structuredContent": terms } }), false),
            (json!({ "result": { "isError": true, "content": [] } }), false),
            (json!({ "error": { "code": -32042, "data": { "elicitations": [] } } }), false),
        ] {
            let outcome = ToolCall::outcome(&reply.to_string(), Response::default());
            assert_eq!(matches!(outcome, Outcome::Challenge(_)), expected, "{reply}");
            assert_eq!(outcome.response().unwrap().status(), 200);
        }
    }
}
