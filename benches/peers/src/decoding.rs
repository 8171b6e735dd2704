//! The least that a seller must add to use `idempotent` with x402: find the identifier in the payment.

use axum::extract::Request;
use base64::{Engine, engine::general_purpose::STANDARD};
use http::StatusCode;
use serde::Deserialize;

#[derive(Deserialize)]
struct Payment {
    accepted: Terms,
    extensions: Extensions,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Terms {
    scheme: String,
    network: String,
    asset: String,
    amount: String,
    pay_to: String,
}

#[derive(Deserialize)]
struct Extensions {
    #[serde(rename = "payment-identifier")]
    identifier: Extension,
}

#[derive(Deserialize)]
struct Extension {
    info: Info,
}

#[derive(Deserialize)]
struct Info {
    id: String,
}

/// Sets `Idempotency-Key` to the payment's identifier. The terms are read, and nothing is done with them.
pub async fn name_by_payment(mut request: Request) -> Result<Request, StatusCode> {
    let header = request.headers().get("payment-signature").ok_or(StatusCode::PAYMENT_REQUIRED)?;
    let json = STANDARD.decode(header).map_err(|_| StatusCode::BAD_REQUEST)?;
    let Payment { accepted, extensions } =
        serde_json::from_slice(&json).map_err(|_| StatusCode::BAD_REQUEST)?;
    std::hint::black_box([
        accepted.scheme,
        accepted.network,
        accepted.asset,
        accepted.amount,
        accepted.pay_to,
    ]);
    let key = extensions.identifier.info.id.try_into().map_err(|_| StatusCode::BAD_REQUEST)?;
    request.headers_mut().insert("idempotency-key", key);
    Ok(request)
}
