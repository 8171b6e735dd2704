//! The plain layer, judged on responses that real paywalls gave, with the truth beside each.

mod common;

use std::{
    convert::Infallible,
    sync::{Arc, Mutex},
};

use axum::{body::Body, response::Response};
use serde::Deserialize;
use tower::{Layer, ServiceExt, service_fn};
use x402_idempotency::{Idempotency, store::MemoryStore};

#[derive(Deserialize)]
struct Capture {
    paywall: String,
    case: String,
    /// Whether the facilitator's ledger shows a settlement.
    moved: bool,
    /// `None` where the paywall's future panicked or was dropped.
    responses: Vec<Option<Captured>>,
}

#[derive(Clone, Deserialize)]
struct Captured {
    status: u16,
    headers: Vec<(String, String)>,
    body: String,
}

fn captures() -> impl Iterator<Item = Capture> {
    include_str!("fixtures/paywall-responses.jsonl").lines().map(|line| serde_json::from_str(line).unwrap())
}

/// Plays a capture's responses, retries once more, and says whether that retry could pay again.
async fn is_released(capture: &Capture) -> bool {
    let script = Arc::new(Mutex::new(capture.responses.clone().into_iter()));
    let paywall = service_fn(move |_| {
        let next = script.lock().unwrap().next();
        async move {
            let Some(captured) = next else {
                return Ok::<_, Infallible>(common::paid_response("charged again"));
            };
            let captured = captured.expect("the captured paywall gave no response");
            let head = captured
                .headers
                .iter()
                .fold(Response::builder(), |head, (name, value)| head.header(name, value));
            Ok(head.status(captured.status).body(Body::from(captured.body)).unwrap())
        }
    });
    let seller = Idempotency::new(MemoryStore::default()).layer().layer(paywall);
    let retry = async || seller.clone().oneshot(common::paid_request(&common::payment(1))).await.unwrap();
    for _ in &capture.responses {
        let response = retry().await;
        let is_price = response.status() == 402
            && x402_idempotency::Receipt::from_headers(response.headers())
                .is_none_or(|receipt| !receipt.is_success());
        assert!(!(capture.moved && is_price), "{} {} got 402", capture.paywall, capture.case);
    }
    axum::body::to_bytes(retry().await.into_body(), usize::MAX).await.unwrap() == "charged again"
}

#[tokio::test]
async fn a_capture_in_which_money_moved_is_never_released() {
    let mut checked = 0;
    for capture in captures().filter(|capture| capture.moved) {
        assert!(!is_released(&capture).await, "{} {}", capture.paywall, capture.case);
        checked += 1;
    }
    println!("{checked} captures");
    assert!(checked >= 20);
}

#[tokio::test]
async fn only_challenges_bad_signatures_and_handler_errors_are_released() {
    let released = ["after.bad-signature", "before.bad-signature", "after.handler-400", "after.handler-500"];
    for capture in captures().filter(|capture| !capture.moved) {
        let has_receipt = capture
            .responses
            .iter()
            .flatten()
            .flat_map(|it| &it.headers)
            .any(|(name, _)| name == "payment-response");
        assert_eq!(
            is_released(&capture).await,
            released.contains(&&*capture.case) && !has_receipt,
            "{} {}",
            capture.paywall,
            capture.case
        );
    }
}
