//! Makes a payment worthless, for a [trial](crate::trial).

use axum::extract::Request;
use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use http::{HeaderValue, request::Parts};
use serde_json::{Value, json};
use x402_idempotency::{
    Purchase,
    guard::{ToolCall, read_json},
    headers::{IDEMPOTENCY_KEY, PAYMENT_IDENTIFIER, PAYMENT_SIGNATURE, X_PAYMENT},
    mpp::Credential,
};

use crate::{app::joined, mcp::Relay, throwaway::sign_anew};

const EVM_SIGNATURE_BYTES: usize = 65;
const SOLANA_SIGNATURE_BYTES: usize = 64;

/// What becomes of all that names the purchase.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Names {
    Kept,
    /// For a copy of a request that the app has answered, or an app that replays by name would give that answer again.
    Changed,
}

/// What takes the place of the buyer's signature.
#[derive(Clone, Copy)]
pub(crate) enum Signature<'a> {
    Zeros,
    /// On this network, under these terms, or under the payment's own where they are `null`. It is zeros unless the payment is
    /// of EIP-3009.
    OfEmptyWallet(&'a Value, &'a str),
}

pub(crate) fn spoil_request(
    mut head: Parts,
    mut body: Bytes,
    names: Names,
    signature: Signature<'_>,
) -> Option<Request> {
    let new_name = (names == Names::Changed).then(|| format!("trial-{:032x}", rand::random::<u128>()));
    if let Some(new_name) = &new_name {
        head.extensions.remove::<Purchase>();
        for name in [PAYMENT_IDENTIFIER, IDEMPOTENCY_KEY] {
            if head.headers.contains_key(&name) {
                head.headers.insert(name, new_name.try_into().ok()?);
            }
        }
    }
    let spoil_payment = |payment: &mut Value| {
        if let Some((id, name)) =
            payment.pointer_mut("/extensions/payment-identifier/info/id").zip(new_name.as_deref())
        {
            *id = name.into();
        }
        spoil_payment(payment)?;
        if let Signature::OfEmptyWallet(terms, network) = signature {
            let terms = if terms.is_null() { &payment["accepted"] } else { terms }.clone();
            let authorization = payment["payload"].get_mut("authorization");
            if let Some(signed) = authorization.and_then(|it| sign_anew(it, &terms, network)) {
                payment["payload"]["signature"] = signed.into();
            }
        }
        Some(())
    };
    if let Some(credential) = Credential::read(&head.headers).ok()? {
        let spoilt = Credential::header(&spoil_credential(credential.as_json(), signature)?);
        for name in Credential::remove(&mut head.headers).keys() {
            // Some servers read only the first of several lines.
            let line = joined(head.headers.get_all(name).iter().chain([&spoilt]), b", ")?;
            head.headers.insert(name, line);
        }
    }
    for name in [PAYMENT_SIGNATURE, X_PAYMENT] {
        let Some(header) = head.headers.get(&name) else { continue };
        let mut payment = read_json(header.as_bytes())?;
        spoil_payment(&mut payment)?;
        head.headers.insert(name, HeaderValue::try_from(STANDARD.encode(payment.to_string())).ok()?);
    }
    if let Some(relay) = head.extensions.get_mut::<Relay>() {
        let mut call = read_json(&body)?;
        relay.rename(call.get_mut("id")?);
        match call.pointer_mut("/params/_meta/x402~1payment") {
            Some(Value::String(text)) => *text = spoil_text(text, spoil_payment)?,
            Some(payment) => spoil_payment(payment)?,
            // Under a key that is spelt otherwise, it would stay good.
            None if relay.call.has_payment() => return None,
            None => {}
        }
        body = call.to_string().into();
        relay.call = ToolCall::read(&body)?;
        head.headers.insert(http::header::CONTENT_LENGTH, body.len().into());
    }
    Some(Request::from_parts(head, body.into()))
}

/// It loses its `source`, which would name another wallet.
fn spoil_credential(credential: &Value, signature: Signature<'_>) -> Option<Value> {
    // The payload of any other method may be worth something with no signature.
    let mut payload =
        Some(credential["payload"].clone()).filter(|payload| payload["type"] == "authorization")?;
    spoil(&mut payload)?;
    if let Signature::OfEmptyWallet(terms, network) = signature
        && let Some(signed) = sign_anew(&mut payload, terms, network)
    {
        payload["signature"] = signed.into();
    }
    Some(json!({ "challenge": credential["challenge"], "payload": payload }))
}

/// It stays JSON or base64, since a paywall may take only one of them.
fn spoil_text(text: &str, spoil_payment: impl Fn(&mut Value) -> Option<()>) -> Option<String> {
    let mut payment = read_json(text.as_bytes())?;
    spoil_payment(&mut payment)?;
    let json = payment.to_string();
    Some(if text.trim_start().starts_with('{') { json } else { STANDARD.encode(json) })
}

/// Nothing is left of a payload whose signature cannot be found.
fn spoil_payment(payment: &mut Value) -> Option<()> {
    let payload = payment.get_mut("payload")?;
    spoil(payload).or_else(|| {
        *payload = json!({ "signature": "" });
        spoil(payload)
    })
}

/// Keeps its form, which a paywall may check. `None` for a payload whose signature is not where it is known to be.
pub(crate) fn spoil(payload: &mut Value) -> Option<()> {
    let mut spoilt = None;
    if let Some(signature) = payload.get_mut("signature") {
        *signature = format!("0x{}", "00".repeat(EVM_SIGNATURE_BYTES)).into();
        spoilt = Some(());
    }
    if let Some(transaction) = payload.get_mut("transaction") {
        let mut bytes = STANDARD.decode(transaction.as_str()?).ok()?;
        let signatures = usize::from(*bytes.first().filter(|count| (1..0x80).contains(*count))?);
        bytes.get_mut(1..=signatures * SOLANA_SIGNATURE_BYTES)?.fill(1);
        *transaction = STANDARD.encode(bytes).into();
        spoilt = Some(());
    }
    spoilt
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_payment_in_text_is_spoilt_and_keeps_its_form() {
        let good = r#"{"payload":{"signature":"0xab"}}"#;
        let spoilt = good.replace("ab", &"00".repeat(EVM_SIGNATURE_BYTES));
        assert_eq!(spoil_text(&STANDARD.encode(good), spoil_payment), Some(STANDARD.encode(&spoilt)));
        assert_eq!(spoil_text(good, spoil_payment), Some(spoilt));
    }

    #[test]
    fn every_signature_is_spoilt_or_nothing_is_left_of_the_payload() {
        let spoilt = |payload| {
            let mut payment = json!({ "payload": payload });
            spoil_payment(&mut payment).map(|()| payment["payload"].take())
        };
        let solana = |signatures: u8| STANDARD.encode([&[2][..], &[signatures; 128], b"message"].concat());
        assert_eq!(spoilt(json!({ "transaction": solana(7) })), Some(json!({ "transaction": solana(1) })));
        assert_eq!(spoilt(json!({ "signature": "0xab" })).unwrap()["signature"].as_str().unwrap().len(), 132);
        for unknown in
            [json!({ "voucher": {} }), json!({ "transaction": "gQ==" }), json!({ "transaction": "Ag==" })]
        {
            assert_eq!(spoilt(unknown), spoilt(json!({ "signature": "0xab" })));
        }
    }
}
