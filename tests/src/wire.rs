//! Making requests, and checking what a seller answers.

use axum::body::Body;
use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::BodyExt;
use serde_json::Value;
use x402_idempotency::{Receipt, headers};

/// A new payment identifier.
pub fn identifier() -> String {
    format!("pay_{:032x}", rand::random::<u128>())
}

/// A `GET` with these headers.
pub fn get(target: &str, headers: &[(&str, &str)]) -> Request<Bytes> {
    let request =
        headers.iter().fold(Request::get(target), |request, (name, value)| request.header(*name, *value));
    request.body(Bytes::new()).unwrap()
}

/// A payment as its header carries it.
pub fn encode(payment: &Value) -> String {
    STANDARD.encode(payment.to_string())
}

/// Reads a response to its end.
pub async fn whole(response: Response<Body>) -> Response<Bytes> {
    let (head, body) = response.into_parts();
    Response::from_parts(head, body.collect().await.unwrap().to_bytes())
}

/// A header's text, or `""`.
pub fn header<'a, B>(response: &'a Response<B>, name: &str) -> &'a str {
    response.headers().get(name).map_or("", |value| value.to_str().unwrap())
}

/// A JSON body.
#[track_caller]
pub fn json(response: &Response<Bytes>) -> Value {
    serde_json::from_slice(response.body()).unwrap_or_else(|_| panic!("not JSON: {response:?}"))
}

/// The transaction in a response's success receipt.
#[track_caller]
pub fn transaction<B>(response: &Response<B>) -> String {
    let receipt = Receipt::from_headers(response.headers()).expect("the response has a receipt");
    assert!(receipt.is_success(), "{receipt:?}");
    receipt.transaction().unwrap_or_default().to_owned()
}

/// Asserts a 200 with a success receipt, marked `MISS` or `HIT`.
#[track_caller]
pub fn assert_served(response: &Response<Bytes>, cache: &str) {
    let marked = header(response, headers::CACHE.as_str());
    assert_eq!((response.status().as_u16(), marked), (200, cache), "{response:?}");
    transaction(response);
}

/// Asserts that `retry` is a replay of `first`.
#[track_caller]
pub fn assert_replays(retry: &Response<Bytes>, first: &Response<Bytes>) {
    assert_eq!(header(retry, headers::CACHE.as_str()), "HIT", "{retry:?}");
    assert_eq!(retry.status(), first.status());
    assert!(retry.body() == first.body(), "the bodies differ");
    for name in ["payment-response", "content-type"] {
        assert_eq!(header(retry, name), header(first, name), "{name}");
    }
}

/// Asserts one of the layer's own answers, and returns its `detail`.
#[track_caller]
pub fn assert_problem(response: &Response<Bytes>, status: u16, code: &str, payment: &str) -> String {
    assert_eq!(response.status(), status, "{response:?}");
    let problem = json(response);
    assert_eq!((&problem["code"], &problem["payment"]), (&code.into(), &payment.into()), "{problem}");
    assert_eq!(header(response, "content-type"), "application/problem+json");
    assert_eq!(header(response, "cache-control"), "no-store");
    assert_eq!(response.headers().contains_key("retry-after"), status >= 500);
    problem["detail"].as_str().expect("a problem has a detail").to_owned()
}
