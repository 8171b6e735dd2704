//! A guarded paywall that settles at another facilitator than the guard's.

use axum::{Router, response::IntoResponse, routing::get as on_get};
use e2e::{
    market::Market,
    shop::{ID, get},
    wire::{assert_problem, assert_replays, assert_served, encode},
};
use http::StatusCode;
use serde_json::json;
use x402_axum::X402Middleware;
use x402_idempotency::{Route, guard::Guard};
use x402_idempotency_testkit::{TestBuyer, price_tag};

use crate::support::{assert_gone, steered};

fn guard(market: &Market) -> Guard {
    Guard::new(market.settings().build(), market.mock.clone(), market.mock.clone())
}

#[tokio::test(start_paused = true)]
async fn its_receipt_is_recorded_and_booked_as_on_a_plain_route() {
    let market = Market::keeping_books();
    let paywall = X402Middleware::from_facilitator(market.mock.clone()).with_price_tag(price_tag(1000));
    let paid = steered().layer(guard(&market).protect_with(paywall, Route::new().any_buyer()));
    let buyer = TestBuyer::new(Router::new().route("/paid", paid));

    let first = buyer.get("/paid", ID).await.unwrap();
    assert_replays(&buyer.get("/paid", ID).await.unwrap(), &first);
    let stock = buyer.sign(&get(&[]), None).await.unwrap();
    assert_served(&buyer.send(get(&[]), Some(&stock)).await.unwrap(), "MISS");
    assert_gone(&buyer.send(get(&[]), Some(&stock)).await.unwrap());
    let sales = market.sales().await;
    assert!(sales.len() == 2 && sales.iter().all(|sale| sale.amount.is_some() && sale.delivered.is_none()));
}

#[tokio::test(start_paused = true)]
async fn its_failure_receipt_is_never_passed_on_as_402() {
    let market = Market::keeping_books();
    let paywall = tower::layer::layer_fn(|_| {
        on_get(async || {
            let receipt = encode(&json!({ "success": false, "errorReason": "unexpected_settle_error" }));
            (StatusCode::PAYMENT_REQUIRED, [("payment-response", receipt)]).into_response()
        })
    });
    let paid = steered().layer(guard(&market).protect_with(paywall, Route::new().any_buyer()));
    let (buyer, signer) = (TestBuyer::new(Router::new().route("/paid", paid)), market.shop(guarded!()));
    for identifier in [Some(ID), None] {
        let answer = buyer.send(get(&[]), Some(&signer.sign(identifier).await)).await.unwrap();
        assert_problem(&answer, 503, "payment_unresolved", "unknown");
    }
    assert_eq!(market.sweep().await.unresolved, 2);
}
