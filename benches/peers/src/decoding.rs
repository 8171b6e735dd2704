//! The least that a seller must add to use `idempotent` with x402: find the identifier in the payment.

use axum::extract::Request;
use base64::{Engine, engine::general_purpose::STANDARD};
use serde::Deserialize;

#[derive(Deserialize)]
struct Payment<'a> {
    #[serde(borrow)]
    accepted: Terms<'a>,
    #[serde(borrow)]
    extensions: Extensions<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Terms<'a> {
    scheme: &'a str,
    network: &'a str,
    asset: &'a str,
    amount: &'a str,
    pay_to: &'a str,
}

#[derive(Deserialize)]
struct Extensions<'a> {
    #[serde(borrow, rename = "payment-identifier")]
    identifier: Extension<'a>,
}

#[derive(Deserialize)]
struct Extension<'a> {
    #[serde(borrow)]
    info: Info<'a>,
}

#[derive(Deserialize)]
struct Info<'a> {
    id: &'a str,
}

/// Sets `Idempotency-Key` to the payment's identifier. The terms are read, and nothing is done with them.
pub fn name_by_payment(mut request: Request) -> Request {
    let json = STANDARD.decode(&request.headers()["payment-signature"]).unwrap();
    let Payment { accepted, extensions } = serde_json::from_slice(&json).unwrap();
    std::hint::black_box([
        accepted.scheme,
        accepted.network,
        accepted.asset,
        accepted.amount,
        accepted.pay_to,
    ]);
    request.headers_mut().insert("idempotency-key", extensions.identifier.info.id.parse().unwrap());
    request
}
