//! Which payments a guard cannot protect, and what their receipts say was charged.

use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use super::{network, receipt::Receipt, terms::Terms};
use crate::base::Json;

/// Whether the body of a facilitator's `POST /verify` or `POST /settle` is of a scheme or a flow that a
/// [`Guard`](crate::guard::Guard) cannot protect. Such a call goes to the facilitator untouched, and needs no request.
///
/// Only the seller's terms count, or a buyer could take a protected payment round the guard.
pub fn is_passed_call(body: &str) -> bool {
    #[derive(Deserialize)]
    struct Call<'a> {
        #[serde(borrow, rename = "paymentRequirements")]
        terms: &'a RawValue,
    }

    let terms = serde_json::from_str(body).ok().and_then(|call: Call<'_>| Json::parse(call.terms.get()).ok());
    terms.is_some_and(|terms| is_passed(&Terms::of(&terms)))
}

/// Whether a payment on these terms passes. One is protected if it buys one response by one settle call.
pub(super) fn is_passed(terms: &Terms<'_>) -> bool {
    let (Some(scheme), Some(_)) = (terms.scheme.as_str(), terms.network.as_str()) else { return false };
    let network = terms.network();
    let is_evm = network::may_be_evm(network);
    let is_protected = match terms.flow.as_str() {
        None | Some("authorization") => true,
        // The guard verifies before it settles. Any other method may be a proof of payment, which has no verify.
        Some("upfront") => {
            (is_evm || network::is_solana(network))
                && matches!(terms.method.as_str(), None | Some("eip3009" | "permit2"))
        }
        Some(_) => false,
    };
    // Off EVM chains, `upto` is an escrow.
    !(is_protected && (scheme == "exact" || (scheme == "upto" && is_evm)))
}

/// What the receipt of a passed payment shows.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Charge {
    /// It is of a refund, or of a payment that failed.
    Nothing,
    /// The receipt's amount, or else the price.
    AsUsual,
    /// The receipt is of a deposit, and may say how much of that was spent.
    Apart(Option<String>),
}

/// `payment` is its JSON, and `has_failed` is about the response.
pub(crate) fn charge_of(payment: &str, receipt: &Receipt, has_failed: bool) -> Charge {
    let payment: Value = serde_json::from_str(payment).unwrap_or_default();
    let extra = &payment["accepted"]["extra"];
    // A buyer writes these, so each counts only in the scheme whose paywall goes by it.
    let in_scheme =
        |scheme: &str, value: &Value, word: &str| payment["accepted"]["scheme"] == scheme && *value == word;
    let is_kind = |kind| in_scheme("batch-settlement", &payment["payload"]["type"], kind);
    // When its handler fails, an escrow's receipt is that of giving the deposit back.
    if !receipt.is_success() || is_kind("refund") || (has_failed && extra["paymentFlow"] == "escrow") {
        return Charge::Nothing;
    }
    match receipt.as_json()["extra"]["chargedAmount"].as_str() {
        None if !is_kind("deposit") && !in_scheme("auth-capture", &extra["captureMode"], "deferred") => {
            Charge::AsUsual
        }
        spent => Charge::Apart(spent.map(String::from)),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_one_settlement_for_one_response_is_protected() {
        let (upfront, escrow) = (json!({ "paymentFlow": "upfront" }), json!({ "paymentFlow": "escrow" }));
        let proof = json!({ "paymentFlow": "upfront", "assetTransferMethod": "txid" });
        for (scheme, network, extra, expected) in [
            ("exact", "eip155:1", &Value::Null, false),
            ("exact", "base", &json!({ "paymentFlow": "authorization" }), false),
            ("exact", "stellar:pubnet", &Value::Null, false),
            ("exact", "eip155:1", &json!({ "assetTransferMethod": "erc7710" }), false),
            ("exact", "eip155:1", &upfront, false),
            ("exact", "solana", &upfront, false),
            ("upto", "eip155:1", &Value::Null, false),
            ("exact", "lnbtc:1", &upfront, true),
            ("exact", "eip155:1", &proof, true),
            ("exact", "eip155:1", &escrow, true),
            ("upto", "solana:1", &Value::Null, true),
            ("batch-settlement", "eip155:1", &Value::Null, true),
            ("auth-capture", "eip155:1", &escrow, true),
        ] {
            let terms = json!({ "scheme": scheme, "network": network, "extra": extra });
            let call = json!({ "paymentPayload": {}, "paymentRequirements": terms });
            assert_eq!(is_passed_call(&call.to_string()), expected, "{terms}");
        }
    }

    #[test]
    fn a_buyers_terms_and_unreadable_ones_never_make_a_call_pass() {
        let passed = r#"{"scheme":"batch-settlement","network":"eip155:1"}"#;
        for terms in [
            r#"{"scheme":"exact","network":"eip155:1"}"#,
            r#"{"scheme":"exact","scheme":"other","network":"eip155:1"}"#,
            r#"{"network":"eip155:1"}"#,
            "null",
        ] {
            let call =
                format!(r#"{{"paymentPayload":{{"accepted":{passed}}},"paymentRequirements":{terms}}}"#);
            assert!(!is_passed_call(&call), "{terms}");
        }
    }

    #[test]
    fn a_deposit_and_a_refund_are_no_charge() {
        let of = |kind: &str, extra: Value| {
            let scheme = if extra.is_null() { "batch-settlement" } else { "auth-capture" };
            json!({ "payload": { "type": kind }, "accepted": { "scheme": scheme, "extra": extra } })
        };
        let spent = json!({ "success": true, "amount": "9000", "extra": { "chargedAmount": "1000" } });
        let (plain, escrow) = (json!({ "success": true }), json!({ "paymentFlow": "escrow" }));
        for (payment, receipt, has_failed, expected) in [
            (of("deposit", Value::Null), &spent, false, Charge::Apart(Some("1000".into()))),
            (of("voucher", Value::Null), &spent, true, Charge::Apart(Some("1000".into()))),
            (of("deposit", Value::Null), &plain, false, Charge::Apart(None)),
            (of("", json!({ "captureMode": "deferred" })), &plain, false, Charge::Apart(None)),
            (of("refund", Value::Null), &plain, false, Charge::Nothing),
            (of("", escrow.clone()), &plain, true, Charge::Nothing),
            (of("refund", escrow), &plain, false, Charge::AsUsual),
            (of("", Value::Null), &json!({ "success": false }), false, Charge::Nothing),
        ] {
            let charge = charge_of(&payment.to_string(), &Receipt::new(receipt.clone()), has_failed);
            assert_eq!(charge, expected, "{payment} {receipt}");
        }
    }
}
