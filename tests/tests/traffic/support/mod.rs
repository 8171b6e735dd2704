//! What the traffic tests share.

pub mod feed;

use axum::{body::Body, routing::MethodRouter};
use bytes::Bytes;
use e2e::{
    handler,
    market::Market,
    meddler::Meddler,
    paywall::{Facilitator, Layering},
    shop::{Options, Shop},
    wire,
};
use http::{Request, Response};
use serde_json::Value;
use x402_idempotency::{Idempotency, IdempotencyBuilder, store::MemoryStore};

/// The plain layer and the guard, each with these calls made on its `Route`.
macro_rules! both {
    ($($settings:tt)*) => {
        [e2e::paywall::Layering::Plain(x402_idempotency::Route::new() $($settings)*), guarded!($($settings)*)]
    };
}

macro_rules! guarded {
    ($($settings:tt)*) => {
        e2e::paywall::Layering::Guarded(x402_idempotency::Route::new() $($settings)*)
    };
}

pub const KIB: usize = 1024;
pub const MIB: usize = 1024 * KIB;

pub fn settings() -> IdempotencyBuilder {
    Idempotency::builder(MemoryStore::default())
}

pub fn steered() -> MethodRouter {
    handler::steered(|| {})
}

/// A shop whose facilitator gives `change` each verify request, and its answer.
pub fn meddled(layering: Layering, change: impl Fn(&Value, &mut Value) + Send + Sync + 'static) -> Shop {
    let market = Market::default();
    let facilitator = Some(Facilitator::Direct(Meddler::new(market.mock.clone(), change)));
    market.shop_from(layering, Options { facilitator, ..Options::default() })
}

pub fn post(media_type: &str, body: impl Into<Body>) -> Request<Body> {
    Request::post("/paid").header("content-type", media_type).body(body.into()).unwrap()
}

/// Asserts a 409 for a paid purchase that names just these parts. Another wallet is not told that it is paid.
#[track_caller]
pub fn assert_differs(response: &Response<Bytes>, parts: &[&str]) {
    wire::assert_problem(
        response,
        409,
        "identifier_conflict",
        if parts.contains(&"payer") { "unknown" } else { "settled" },
    );
    assert_eq!(wire::json(response)["differs"], serde_json::json!(parts));
}

/// Asserts a 410 that carries the receipt.
#[track_caller]
pub fn assert_gone(response: &Response<Bytes>) {
    wire::assert_problem(response, 410, "response_unavailable", "settled");
    wire::transaction(response);
}
