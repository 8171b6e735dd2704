//! A real payment, and a stand-in for the paywall that took it.

use axum::{body::Body, extract::Request, response::Response};
use base64::{Engine, engine::general_purpose::STANDARD};

/// As `@x402/fetch` 2.27 sent it, signed with a throwaway key.
const PAYMENT: &str = include_str!("../fixtures/payment.json");

/// The payment's JSON, under an identifier that ends in `number`.
pub fn payment(number: usize) -> String {
    PAYMENT.trim_end().replace("pay_07baf59c3c544885b9df549b5e4ebe99", &format!("pay_{number:032}"))
}

pub fn paid_request(payment: &str) -> Request {
    Request::get("/weather")
        .header("payment-signature", STANDARD.encode(payment))
        .body(Body::empty())
        .unwrap()
}

pub const RECEIPT: &str = r#"{"network":"eip155:84532","payer":"0xA12169772DE939471c84cd5790A1D6EF2e06E2d7","success":true,"transaction":"0xc4d0b33b784b8ff0b0f021eafc126ad2bcf3ec6f0b68ae4c645c204232d8c443"}"#;

pub fn paid_response(body: impl Into<Body>) -> Response {
    Response::builder().header("payment-response", STANDARD.encode(RECEIPT)).body(body.into()).unwrap()
}
