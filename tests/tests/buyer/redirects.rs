//! A payment goes to the URL that asked for it, and nowhere else.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use axum::{Router, response::Redirect, routing::any};
use e2e::seller::serve;
use reqwest::{Method, redirect::Policy};
use x402_axum::X402Middleware;
use x402_idempotency_reqwest::{PurchaseName, Standing, Undelivered};
use x402_idempotency_testkit::price_tag;

use crate::support::{NAME, Tapped, assert_ends, http, tap::answer};

/// Another origin, and how many requests it has had.
async fn elsewhere() -> (String, Arc<AtomicUsize>) {
    let visits = Arc::new(AtomicUsize::new(0));
    let count = visits.clone();
    (serve(Router::new().fallback(async move || _ = count.fetch_add(1, Ordering::SeqCst))).await, visits)
}

#[tokio::test]
async fn payment_follows_no_redirect_whatever_clients_the_caller_gives() {
    let (shop, (url, visits)) = (Tapped::open().await, elsewhere().await);
    let following = || http().redirect(Policy::limited(10));
    let buyer = shop.patient().client(following()).build().unwrap();
    let client = reqwest_middleware::ClientBuilder::new(following().build().unwrap()).with(buyer).build();

    for status in [301, 302, 303, 307, 308] {
        shop.tap.then(answer(status, &[("location", &url)]));
        let sent = client.get(shop.url("/bare")).with_extension(PurchaseName::new(NAME)).send().await;
        assert_eq!(visits.load(Ordering::SeqCst), 0);
        let error = sent.unwrap_err();
        let undelivered = Undelivered::find(&error).unwrap();
        assert_eq!(undelivered.purchase().standing(), Standing::Unresolved);
        assert_eq!(undelivered.status().unwrap(), status);
    }
    shop.assert_sent_and_settled(1, 0);
}

#[tokio::test]
async fn paid_redirect_is_delivered_unfollowed() {
    let (url, visits) = elsewhere().await;
    let shop = Tapped::with(|mock, routes| {
        let paywall = X402Middleware::from_facilitator(mock.clone()).with_price_tag(price_tag(1000));
        routes.route("/download", any(Redirect::to(&url)).layer(paywall))
    })
    .await;
    let response = shop.fetch(shop.patient(), "/download").await.into_response().unwrap();
    assert_eq!(response.headers()["location"], url);
    assert_eq!(visits.load(Ordering::SeqCst), 0);
    shop.assert_sent_and_settled(1, 1);
}

#[tokio::test]
async fn redirect_to_another_origins_price_is_not_paid() {
    let other = Tapped::open().await;
    let shop =
        Tapped::with(|_, routes| routes.route("/moved", any(Redirect::temporary(&other.url("/bare"))))).await;
    let outcome = shop.fetch(shop.patient(), "/moved").await;
    assert_ends(&outcome, "not_settled");
    assert_eq!(outcome.into_response().unwrap_err().status().unwrap(), 307);
    other.assert_sent_and_settled(0, 0);
}

#[tokio::test]
async fn unpaid_redirect_within_the_origin_is_followed_if_it_keeps_the_request() {
    for (method, path, expected) in [
        (Method::POST, "/moved", "delivered"),
        (Method::GET, "/see-other", "delivered"),
        (Method::POST, "/see-other", "not_settled"),
        (Method::GET, "/loop", "not_settled"),
    ] {
        let shop = Tapped::with(|_, routes| {
            routes
                .route("/moved", any(Redirect::permanent("/guarded")))
                .route("/see-other", any(Redirect::to("/guarded")))
                .route("/loop", any(Redirect::temporary("/loop")))
        })
        .await;
        let mut request = shop.get(path);
        *request.method_mut() = method;
        assert_ends(&shop.patient().build().unwrap().purchase(NAME, request).await.unwrap(), expected);
        let paid = usize::from(expected == "delivered");
        assert_eq!((shop.tap.paid().len(), shop.mock.settlements().len()), (paid, paid));
    }
}

#[tokio::test]
async fn identifier_does_not_follow_a_lookups_redirect() {
    let (url, visits) = elsewhere().await;
    let shop = Tapped::with(|_, routes| routes.route("/moved", any(Redirect::temporary(&url)))).await;
    shop.tap.then(answer(502, &[]));
    let buyer = shop.hasty().trust_lookup(shop.url("/").parse().unwrap(), "/moved");
    assert_ends(&shop.fetch(buyer, "/bare").await, "unresolved");
    assert_eq!(visits.load(Ordering::SeqCst), 0);
}
