//! The JSON of a facilitator's verify and settle calls.

use std::{borrow::Cow, collections::BTreeMap};

use http::StatusCode;
use serde::Deserialize;
use serde_json::{
    Value, json,
    value::{RawValue, to_raw_value},
};

use super::payload::Payload;
use crate::{
    base::mend_json,
    payment::{InvalidPayment, Payment, Protocol},
};

/// The body of a facilitator's verify and settle calls.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct FacilitatorRequest<'a> {
    #[serde(borrow)]
    payment_payload: &'a RawValue,
    #[serde(borrow)]
    payment_requirements: &'a RawValue,
}

impl<'a> FacilitatorRequest<'a> {
    fn parse(json: &'a str) -> Result<Self, InvalidPayment> {
        serde_json::from_str(json)
            .map_err(|_| InvalidPayment("the request lacks `paymentPayload` or `paymentRequirements`"))
    }
}

/// The payment in a verify or settle request, under the seller's terms in place of the buyer's.
pub(crate) fn payment_in(request: &str) -> Result<Payment, InvalidPayment> {
    read_call(request, |payload| payload.payment())
}

pub(super) fn read_call<T>(request: &str, take: impl Fn(Payload<'_>) -> T) -> Result<T, InvalidPayment> {
    let read = |request: &str| {
        let request = FacilitatorRequest::parse(request)?;
        Ok(take(Payload::parse(request.payment_payload.get())?.under(request.payment_requirements.get())?))
    };
    read(request).or_else(|_: InvalidPayment| read(&mend_json(request.as_bytes())))
}

/// The seller's terms in a verify or settle request.
pub(crate) fn requirements_in(request: &str) -> Option<&str> {
    FacilitatorRequest::parse(request).ok().map(|request| request.payment_requirements.get())
}

/// A verify request for `payment` under `requirements`, or else under its own terms.
pub(crate) fn verify_request(payment: &Payment, requirements: Option<&str>) -> Option<String> {
    let members: Object<'_> = serde_json::from_str(&payment.text).ok()?;
    let requirements = requirements.or(members.get("accepted").map(|terms| terms.get()))?;
    let (version, payment) = (if payment.protocol == Protocol::X402V1 { 1 } else { 2 }, &payment.text);
    Some(format!(
        r#"{{"x402Version":{version},"paymentPayload":{payment},"paymentRequirements":{requirements}}}"#
    ))
}

type Object<'a> = BTreeMap<String, &'a RawValue>;

/// A verify or settle request as a facilitator gets it. An identifier is its buyer's secret, and a facilitator may
/// answer for it as it did for an earlier payment.
pub(crate) fn without_identifier(request: &str) -> Cow<'_, str> {
    let cut = || {
        let mut call: Object<'_> = serde_json::from_str(request).ok()?;
        let mut payment: Object<'_> = serde_json::from_str(call.get("paymentPayload")?.get()).ok()?;
        let mut extensions: Object<'_> = serde_json::from_str(payment.remove("extensions")?.get()).ok()?;
        extensions.remove("payment-identifier")?;
        let others = to_raw_value(&extensions).ok()?;
        if !extensions.is_empty() {
            payment.insert("extensions".into(), &others);
        }
        let payment = to_raw_value(&payment).ok()?;
        call.insert("paymentPayload".into(), &payment);
        serde_json::to_string(&call).ok()
    };
    cut().map_or(request.into(), Cow::from)
}

/// What a verify answer says.
pub(crate) enum Verification {
    /// With the payer, if the facilitator names one.
    Valid {
        payer: Option<String>,
    },
    Invalid,
}

impl Verification {
    pub(crate) fn of(answer: &Value) -> Self {
        let payer = answer["payer"].as_str().filter(|payer| (1..=256).contains(&payer.len()));
        if answer["isValid"] == true { Self::Valid { payer: payer.map(String::from) } } else { Self::Invalid }
    }
}

/// What a paywall that settles first is told about a payment that failed the guard's own verify.
pub(crate) fn refused_settlement(verify_answer: &Value, payment: &Payment) -> Value {
    let reason = verify_answer["invalidReason"].as_str().unwrap_or("invalid_payload");
    json!({ "success": false, "errorReason": reason, "transaction": "", "network": payment.network })
}

/// The answer that a facilitator's `POST /verify` gave by refusing a payment, which some do under an error status. `None`
/// for any other response, which a [`Facilitator`](crate::guard::Facilitator) reports as an error unless it is a success.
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
