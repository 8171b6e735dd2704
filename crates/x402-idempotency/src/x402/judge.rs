//! What a paywall's response says about the money, to a layer that saw nothing else.

use http::{StatusCode, response::Parts};
use serde_json::Value;

use super::{challenge, reasons, receipt::ReceiptHeader};

/// What the plain layer makes of a paywall's response. See [`Route::judge`](crate::Route::judge).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// The payment settled. The response is sent, stored and replayed.
    Paid,
    /// The goods went out, and nothing proves a payment. The response is sent, stored and replayed.
    Unproven,
    /// No money moved, and none can. The response is sent and the buyer may pay anew, so a wrong
    /// `Unpaid` charges twice.
    Unpaid,
    /// Money may have moved. The buyer gets 503 until a sweeper or an operator finds out.
    Unresolved,
}

/// How v1 paywalls begin the `error` of a challenge that comes before settle, in lower case.
const ERRORS_BEFORE_SETTLE: [&str; 7] = [
    "verification failed",
    "precondition failed",
    "invalid payment",
    "invalid or malformed payment header",
    "unable to find matching payment requirements",
    "no matching payment requirements",
    "x-payment header is required",
];

pub(crate) fn judge(head: &Parts, receipt: Option<&ReceiptHeader>, body: &[u8]) -> Verdict {
    match (receipt, head.status.as_u16()) {
        (Some(receipt), _) if receipt.is_success() => Verdict::Paid,
        // Paywalls retry in silence, so any refusal may follow a success.
        (Some(_), _) | (None, 502..=504) => Verdict::Unresolved,
        (None, ..400) => Verdict::Unproven,
        (None, _) if head.status != StatusCode::PAYMENT_REQUIRED => Verdict::Unpaid,
        (None, _) if challenge::has_header(head.status, &head.headers) => Verdict::Unpaid,
        (None, _) => match serde_json::from_slice(body) {
            Ok(json) if is_v1_challenge_before_settle(&json) || is_first_bad_signature(&json) => {
                Verdict::Unpaid
            }
            _ => Verdict::Unresolved,
        },
    }
}

/// v1 paywalls also answer a lost settle with a challenge. Only a refusal by verify names a `payer`.
fn is_v1_challenge_before_settle(body: &Value) -> bool {
    let error = body["error"].as_str().unwrap_or_default().to_lowercase();
    let is_early =
        body["payer"].is_string() || ERRORS_BEFORE_SETTLE.iter().any(|start| error.starts_with(start));
    body["x402Version"] == 1 && body["accepts"].is_array() && is_early
}

/// The answer of `x402-axum`, which settles only once, where it blames the signature and shows no
/// sign of a transaction.
fn is_first_bad_signature(body: &Value) -> bool {
    let details = body["details"].as_str().filter(|_| body["error"] == "Settlement failed");
    let mut words = details.unwrap_or_default().split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.clone().any(reasons::is_bad_signature)
        && !words.any(|word| word.len() >= 64 || word.contains("pending"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{payment::Protocol, x402::Receipt};

    #[test]
    fn a_402_releases_only_where_it_surely_came_before_any_settlement() {
        let head = http::Response::builder().status(402).body(()).unwrap().into_parts().0;
        let v1 = |error: &str| json!({ "x402Version": 1, "accepts": [], "error": error });
        let failed = |details: &str| json!({ "error": "Settlement failed", "details": details });
        for (body, verdict) in [
            (v1("Verification failed: insufficient_funds"), Verdict::Unpaid),
            (v1("Verification Failed: invalid_signature"), Verdict::Unpaid),
            (
                json!({ "x402Version": 1, "accepts": [], "error": "invalid_scheme", "payer": "0x1" }),
                Verdict::Unpaid,
            ),
            (v1("fetch failed"), Verdict::Unresolved),
            (v1("Settlement Failed: error sending request"), Verdict::Unresolved),
            (v1("invalid_exact_evm_payload_signature"), Verdict::Unresolved),
            (json!({ "x402Version": 1, "accepts": [], "error": {} }), Verdict::Unresolved),
            (failed("reason: invalid_exact_evm_signature"), Verdict::Unpaid),
            (failed("settlement_pending, then invalid_exact_evm_signature"), Verdict::Unresolved),
            (json!({ "error": "invalid_exact_evm_signature" }), Verdict::Unresolved),
        ] {
            let body = body.to_string();
            assert_eq!(judge(&head, None, body.as_bytes()), verdict, "{body}");
            let failure =
                Receipt::new(json!({ "success": false, "errorReason": "invalid_exact_evm_signature" }));
            assert_eq!(
                judge(&head, Some(&ReceiptHeader::new(&failure, Protocol::X402V1)), body.as_bytes()),
                Verdict::Unresolved
            );
        }
    }
}
