//! How the simulation's numbers are spelled in x402 messages, and read back.

use base64::{Engine, engine::general_purpose::STANDARD};
use http::{HeaderMap, HeaderName, HeaderValue};
use serde_json::{Value, json};

use crate::{
    history::{Signed, Terms},
    plan::Plan,
};

/// The chain's time when a run starts, in Unix seconds.
pub(crate) const EPOCH: u64 = 1_800_000_000;
pub(crate) const NETWORK: &str = "eip155:31337";

/// Names the exchange that a request belongs to.
pub(crate) const EXCHANGE: HeaderName = HeaderName::from_static("x-exchange");
/// Names the handler run that made a response.
pub(crate) const RUN: HeaderName = HeaderName::from_static("x-run");
/// Marks a response that is going to fail, and starts its body.
pub(crate) const FAILED: &str = "x-failed";
/// The last byte of every handler's body.
pub(crate) const LAST_BYTE: u8 = b'$';

const TOKEN: &str = "0x000000000000000000000000000000000070ce17";

pub(crate) fn identifier(plan: &Plan, purchase: usize) -> String {
    match plan.purchases[purchase].guessable {
        true => format!("simulated-purchase-{purchase}"),
        false => format!("pay_7f3a9c41d08e5b62a4c97e10f8d3b52{purchase}"),
    }
}

pub(crate) fn address(payer: usize) -> String {
    format!("0x{:040x}", 0xb0b0 + payer)
}

/// A nonce, a signature or a transaction's hash.
pub(crate) fn word(number: usize) -> String {
    format!("0x{number:064x}")
}

pub(crate) fn read_word(word: &str) -> Option<usize> {
    usize::from_str_radix(word.strip_prefix("0x")?, 16).ok()
}

pub(crate) fn terms(Terms { price, recipient }: Terms) -> Value {
    json!({
        "scheme": "exact", "network": NETWORK, "asset": TOKEN, "amount": price.to_string(),
        "payTo": format!("0x{:040x}", 0x5e11e2 + recipient), "maxTimeoutSeconds": 300,
    })
}

/// A buyer with an identifier also says in the open which purchase it means, for the facilitator's history.
pub(crate) fn payment(plan: &Plan, purchase: usize, authorization: usize, signed: Signed) -> Value {
    let terms = terms(signed.terms);
    let named = json!({ "payment-identifier": { "info": { "id": identifier(plan, purchase) } }, "purchase": purchase });
    let mut extensions = if plan.stock { Value::Null } else { named };
    if plan.paywall.is_mppx {
        extensions["mppx"] = json!({});
    }
    json!({
        "x402Version": 2,
        "accepted": terms,
        "payload": {
            "signature": word(authorization),
            "authorization": {
                "from": address(signed.payer), "to": terms["payTo"], "value": terms["amount"], "validAfter": "0",
                "validBefore": (EPOCH + signed.valid_before / 1000).to_string(), "nonce": word(signed.nonce),
            },
        },
        "extensions": extensions,
    })
}

/// The authorization in a payment's signed part.
pub(crate) fn authorization_in(payload: &Value) -> Option<usize> {
    read_word(payload["signature"].as_str()?)
}

/// The purchase that a verify or settle request names, if it names one, and its authorization.
pub(crate) fn read_request(request: &str) -> Option<(Option<usize>, usize)> {
    let request: Value = serde_json::from_str(request).ok()?;
    let payment = &request["paymentPayload"];
    let purchase = payment["extensions"]["purchase"].as_u64().map(|purchase| purchase as usize);
    Some((purchase, authorization_in(&payment["payload"])?))
}

/// The transaction in a receipt that reports a success.
pub(crate) fn settled_in(receipt: &Value) -> Option<usize> {
    read_word(receipt["transaction"].as_str().filter(|_| receipt["success"] == true)?)
}

pub(crate) fn encode(json: &Value) -> HeaderValue {
    HeaderValue::try_from(STANDARD.encode(json.to_string())).expect("base64 is a header value")
}

pub(crate) fn decode(value: &HeaderValue) -> Option<String> {
    String::from_utf8(STANDARD.decode(value).ok()?).ok()
}

pub(crate) fn number_in(headers: &HeaderMap, name: HeaderName) -> Option<usize> {
    headers.get(name)?.to_str().ok()?.parse().ok()
}
