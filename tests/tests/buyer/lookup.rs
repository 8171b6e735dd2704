//! A seller's outcome lookup, and when its word is proof.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{Json, routing::get};
use e2e::{process::eventually, shop::Shop};
use http::HeaderMap;
use serde_json::json;
use x402_idempotency_reqwest::{BuyerBuilder, Standing};

use crate::support::{
    NAME, Tapped, assert_ends,
    tap::{Mishap, answer},
};

fn trusting(shop: &Shop<Tapped>, routes: &str, lookup: &str) -> BuyerBuilder {
    shop.hasty().trust_lookup(shop.url(routes).parse().unwrap(), lookup).clock_skew(Duration::ZERO)
}

async fn resolved_by(buyer: BuyerBuilder) -> Standing {
    buyer.build().unwrap().resolve(NAME).await.unwrap().standing()
}

#[tokio::test]
async fn trusted_lookup_proves_a_settlement() {
    let shop = Tapped::open().await;
    shop.tap.then(Mishap::LoseAnswer);
    assert_ends(&shop.fetch(shop.hasty(), "/guarded").await, "unresolved");
    assert_eq!(resolved_by(trusting(&shop, "/elsewhere", "/outcome")).await, Standing::Unresolved);
    assert_eq!(resolved_by(trusting(&shop, "/", "/outcome")).await, Standing::Settled);
    assert_eq!(shop.purchase().await.transaction(), Some(&*shop.settled_transaction()));
    assert_eq!(shop.tap.paid().len(), 1);
}

#[tokio::test]
async fn no_record_is_no_proof_while_the_payment_could_still_arrive() {
    let shop = Tapped::with(|_, routes| routes.route("/long", get(no_record(86400)))).await;
    shop.tap.then(answer(504, &[]));
    assert_ends(&shop.fetch(trusting(&shop, "/", "/long"), "/guarded").await, "unresolved");
    assert_eq!(resolved_by(trusting(&shop, "/", "/long")).await, Standing::Unresolved);
}

#[tokio::test]
async fn no_record_after_the_authorization_expired_allows_a_new_one() {
    let shop = Tapped::open().await;
    // Times are in whole seconds, and the seller must remember back to before the signature.
    eventually("the seller's store to age", async || {
        let lookup = crate::support::http().build().unwrap().get(shop.url("/outcome"));
        let answer = lookup.header("payment-identifier", "0123456789abcdef").send().await.unwrap();
        (answer.json::<serde_json::Value>().await.unwrap()["remembers_seconds"].as_u64()? >= 3).then_some(())
    })
    .await;
    shop.tap.then(answer(504, &[]));
    assert_ends(&shop.fetch(shop.hasty(), "/brief").await, "unresolved");
    shop.authorization_expires().await;

    assert_ends(&shop.fetch(shop.hasty(), "/brief").await, "unresolved");
    assert_ends(&shop.fetch(trusting(&shop, "/", "/outcome"), "/brief").await, "not_settled");
    assert_ends(&shop.fetch(shop.hasty(), "/brief").await, "delivered");
    shop.assert_sent_and_settled(2, 1);
}

fn no_record(remembers_seconds: u64) -> Json<serde_json::Value> {
    Json(json!({ "outcome": "no_record", "remembers_seconds": remembers_seconds }))
}

#[tokio::test]
async fn no_record_is_no_proof_if_any_condition_is_missing() {
    let shop = Tapped::with(|_, routes| {
        routes
            .route("/long", get(no_record(86400)))
            .route("/forgetful", get(no_record(2)))
            .route("/silent", get(Json(json!({ "outcome": "no_record" }))))
            .route("/busy", get(Json(json!({ "outcome": "in_progress", "remembers_seconds": 86400 }))))
            .route("/failing", get((http::StatusCode::SERVICE_UNAVAILABLE, no_record(86400))))
            .route("/behind", get(([("date", "Sun, 06 Nov 1994 08:49:37 GMT")], no_record(86400))))
    })
    .await;
    shop.tap.then(answer(504, &[]));
    assert_ends(&shop.fetch(shop.hasty(), "/brief").await, "unresolved");
    shop.authorization_expires().await;

    for lookup in ["/forgetful", "/silent", "/busy", "/failing", "/behind", "/missing"] {
        assert_eq!(resolved_by(trusting(&shop, "/", lookup)).await, Standing::Unresolved, "{lookup}");
    }
    let unsure_of_the_time = trusting(&shop, "/", "/long").clock_skew(Duration::from_secs(600));
    assert_eq!(resolved_by(unsure_of_the_time).await, Standing::Unresolved);
    assert_eq!(resolved_by(trusting(&shop, "/other", "/long")).await, Standing::Unresolved);
    assert_eq!(resolved_by(trusting(&shop, "/", "/long")).await, Standing::NotSettled);
}

#[tokio::test]
async fn no_record_counts_only_when_asked_with_the_purchases_credentials() {
    let asked = Arc::new(Mutex::new(Vec::new()));
    let log = asked.clone();
    let lookup = get(async move |headers: HeaderMap| {
        log.lock().unwrap().push(headers.get("x-api-key").cloned());
        no_record(86400)
    });
    let shop = Tapped::with(|_, routes| routes.route("/scoped", lookup)).await;
    let buy = async |buyer: BuyerBuilder| {
        let mut request = shop.get("/brief");
        request.headers_mut().insert("x-api-key", "tenant".parse().unwrap());
        buyer.build().unwrap().purchase(NAME, request).await.unwrap()
    };
    shop.tap.then(answer(504, &[]));
    assert_ends(&buy(shop.hasty()).await, "unresolved");
    shop.authorization_expires().await;

    assert_eq!(resolved_by(trusting(&shop, "/", "/scoped")).await, Standing::Unresolved);
    assert_ends(&buy(trusting(&shop, "/", "/scoped")).await, "not_settled");
    assert_eq!(*asked.lock().unwrap(), [None, Some("tenant".parse().unwrap())]);
}
