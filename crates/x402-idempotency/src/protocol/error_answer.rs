//! Some facilitators refuse a payment under an HTTP error status. The reason and any hash count all the same.

use http::StatusCode;
use serde_json::{Value, json};

/// The answer that a facilitator's `POST /verify` gave by refusing a payment, whatever its status. `None` for any
/// other response, which a [`Facilitator`](crate::guard::Facilitator) reports as an error unless it is a success.
pub fn verify_refusal(status: StatusCode, body: &[u8]) -> Option<Value> {
    refusal(status, body, "isValid", "invalidReason")
}

/// The same for `POST /settle`.
pub fn settle_refusal(status: StatusCode, body: &[u8]) -> Option<Value> {
    refusal(status, body, "success", "errorReason")
}

fn refusal(status: StatusCode, body: &[u8], verdict: &str, reason: &str) -> Option<Value> {
    let answer: Value = serde_json::from_slice(body).ok()?;
    match (answer[verdict].as_bool(), status.as_u16()) {
        (Some(false), _) => Some(answer),
        // Coinbase's names a payment that it will not take in `errorType`.
        (None, 400 | 403) if answer["errorType"].is_string() => {
            Some(json!({ verdict: false, reason: answer["errorType"], "transaction": answer["transaction"] }))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_verdict_or_a_named_refusal_is_an_answer() {
        let named = br#"{"errorType":"kyt_risk_detected"}"#;
        assert_eq!(
            verify_refusal(StatusCode::FORBIDDEN, named).unwrap()["invalidReason"],
            "kyt_risk_detected"
        );
        assert_eq!(settle_refusal(StatusCode::BAD_GATEWAY, named), None);
        assert_eq!(
            settle_refusal(StatusCode::BAD_GATEWAY, br#"{"success":false}"#),
            Some(json!({ "success": false }))
        );
        assert_eq!(settle_refusal(StatusCode::BAD_REQUEST, b"<html>"), None);
    }
}
