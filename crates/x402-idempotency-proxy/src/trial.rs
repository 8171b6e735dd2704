//! Finds out whether a paywall that is in doubt calls the proxy, before it is given a payment.
//!
//! The app is sent the request with a signature that is worth nothing. So a paywall that goes round the proxy charges
//! nobody, sales go on by themselves once it is mended, and a false alarm stops none.

use axum::{body::to_bytes, extract::Request, response::Response};
use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use http::{HeaderValue, request::Parts};
use serde_json::Value;
use x402_idempotency::{
    Authorization, Receipt,
    headers::{PAYMENT_SIGNATURE, X_PAYMENT},
};

use crate::{
    calls::route_of,
    exchange::{Event, Exchange, Upstream},
    failure::Failure,
    mcp::Relay,
};

/// The request is sent twice, so its body is held.
const MAX_BODY_BYTES: usize = 8 << 20;
const EVM_SIGNATURE_BYTES: usize = 65;
const SOLANA_SIGNATURE_BYTES: usize = 64;

pub(crate) enum Tried {
    /// It may go to the app.
    Safe(Request),
    /// The app asked for no payment.
    Answered(Response),
}

pub(crate) async fn try_if_in_doubt(
    upstream: &Upstream,
    exchange: &Exchange,
    request: Request,
) -> Result<Tried, Failure> {
    let wiring = &upstream.wiring;
    let Some(payment) =
        Authorization::from_headers(request.headers()).filter(|it| wiring.is_in_doubt(it.network()))
    else {
        return Ok(Tried::Safe(request));
    };
    let miswired = || {
        let advice = format!("set the facilitator URL of the app's paywall to http://{}", wiring.listener);
        Failure::Miswired.logged(&format!("payments on {} are refused until you {advice}", payment.network()))
    };
    let route = route_of(&request);
    let clear = || route.iter().for_each(|route| wiring.clear(payment.network(), route));
    let (head, body) = request.into_parts();
    let body = to_bytes(body, MAX_BODY_BYTES).await.map_err(|_| miswired())?;
    let worthless = spoil_request(head.clone(), body.clone()).ok_or_else(miswired)?;
    let mut forwarded = exchange.beside().forward(upstream, worthless).await?;
    if let Event::Ended(ended) = forwarded.next().await
        && !forwarded.has_other_terms
    {
        let response = ended?;
        // No paywall gives a receipt for this signature.
        if Receipt::from_headers(response.headers()).is_some_and(|receipt| receipt.is_success()) {
            clear();
        }
        let is_paywalls = matches!(response.status().as_u16(), 400 | 402 | 412 | 500..);
        return if is_paywalls { Err(miswired()) } else { Ok(Tried::Answered(response)) };
    }
    clear();
    Ok(Tried::Safe(Request::from_parts(head, body.into())))
}

fn spoil_request(mut head: Parts, mut body: Bytes) -> Option<Request> {
    for name in [PAYMENT_SIGNATURE, X_PAYMENT] {
        let Some(header) = head.headers.get(&name) else { continue };
        let mut payment = serde_json::from_slice(&STANDARD.decode(header).ok()?).ok()?;
        spoil(&mut payment)?;
        head.headers.insert(name, HeaderValue::try_from(STANDARD.encode(payment.to_string())).ok()?);
    }
    if head.extensions.get::<Relay>().is_some() {
        let mut call: Value = serde_json::from_slice(&body).ok()?;
        match call.pointer_mut("/params/_meta/x402~1payment") {
            Some(payment) => spoil(payment)?,
            // Under a key that is spelt otherwise, it would stay good.
            None if !head.extensions.get().is_some_and(Relay::had_header) => return None,
            None => {}
        }
        body = call.to_string().into();
        head.headers.insert(http::header::CONTENT_LENGTH, body.len().into());
    }
    Some(Request::from_parts(head, body.into()))
}

/// Keeps its form, which a paywall may check. `None` for a payment whose signature is not where it is known to be.
fn spoil(payment: &mut Value) -> Option<()> {
    let payload = payment.get_mut("payload")?.as_object_mut()?;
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
    use serde_json::json;

    use super::*;

    #[test]
    fn every_signature_is_spoilt_or_the_payment_is_not_sent() {
        let spoilt = |payload| {
            let mut payment = json!({ "payload": payload });
            spoil(&mut payment).map(|()| payment["payload"].take())
        };
        let solana = |signatures: u8| STANDARD.encode([&[2][..], &[signatures; 128], b"message"].concat());
        assert_eq!(spoilt(json!({ "transaction": solana(7) })), Some(json!({ "transaction": solana(1) })));
        assert_eq!(spoilt(json!({ "signature": "0xab" })).unwrap()["signature"].as_str().unwrap().len(), 132);
        for unknown in
            [json!({ "voucher": {} }), json!({ "transaction": "gQ==" }), json!({ "transaction": "Ag==" })]
        {
            assert_eq!(spoilt(unknown), None);
        }
    }
}
