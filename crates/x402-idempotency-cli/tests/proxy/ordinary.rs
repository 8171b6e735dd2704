//! Ordinary traffic through the proxy, which lets the app go first.

use std::sync::Arc;

use e2e::{
    ordinary::{self, Site},
    paywall::{Layering, Paywall, Wiring},
    wire::{assert_problem, assert_replays, assert_served, header, identifier},
};
use tokio::net::TcpListener;
use x402_idempotency::ByHand;
use x402_idempotency_seller::Seller;
use x402_idempotency_testkit::{Fault, MockFacilitator};

use crate::support::{Proxied, Sidecar};

async fn at_a_site(check: impl AsyncFnOnce(&Site)) {
    let (mock, runs) = (MockFacilitator::new(), Arc::default());
    let (facilitator, listener) =
        (mock.serve().await.unwrap(), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let proxy =
        Sidecar::start(&format!("http://{}", listener.local_addr().unwrap()), facilitator.url(), &[]).await;
    let store = format!("sqlite://{}/x402.db", proxy.folder.path().display());
    let books = Seller::builder()
        .without_rpc()
        .store_url(store)
        .sweep_every(None)
        .open()
        .await
        .unwrap()
        .idempotency();
    let wiring = Wiring::new(Paywall::X402Axum, proxy.inner.as_str(), books.clone(), Arc::new(ByHand));
    tokio::spawn(axum::serve(listener, ordinary::app(&wiring, &Layering::Bare, &runs)).into_future());
    check(&Site { url: proxy.url.clone(), mock, runs, operator: books.operator() }).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn every_check_holds() {
    at_a_site(ordinary::check_all).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs nginx"]
async fn behind_nginx() {
    at_a_site(ordinary::a_download_that_is_lost_behind_nginx_is_handed_over).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_page_that_answers_a_free_run_is_not_the_goods() {
    let shop = Proxied::start(&[]).await;
    shop.mock.fail_settle(Fault::LoseRequest);
    assert_eq!(shop.buy_as(None, &[]).await.status(), 503);
    for _ in 0..4 {
        shop.app.take_events();
        let page = shop.buy_as(None, &[("x-test-closes", "1")]).await;
        assert_eq!((&page.body()[..], header(&page, "payment-response")), (&b"back soon"[..], ""));
    }
    let sale = &shop.proxy.sales(|sales| sales.len() == 1).await[0];
    assert_eq!((&sale["delivered"], sale["status"].is_null()), (&false.into(), true));
    assert_served(&shop.buy_as(None, &[]).await, "MISS");
    assert_eq!(shop.settlements(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replay_and_a_refusal_have_the_apps_cors_headers() {
    let (shop, id) = (Proxied::start(&[]).await, identifier());
    shop.mock.fail_settle(Fault::LoseRequest);
    let mut responses = Vec::new();
    for (origin, key) in [
        ("https://a.example", "1"),
        ("https://b.example", "1"),
        ("https://c.example", "1"),
        ("https://d.example", "2"),
    ] {
        let response = shop.buy_as(Some(&id), &[("origin", origin), ("x-api-key", key)]).await;
        assert_eq!(header(&response, "access-control-allow-origin"), origin);
        responses.push(response);
    }
    assert_problem(&responses[0], 503, "payment_unresolved", "unknown");
    assert_replays(&responses[2], &responses[1]);
    assert_problem(&responses[3], 409, "identifier_conflict", "settled");
    assert!(
        responses[3]
            .headers()
            .get_all("access-control-expose-headers")
            .iter()
            .any(|it| it == "payment-response")
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn the_file_names_a_paths_callers_and_leaves_out_any_term() {
    let terms = r#""scheme", "network", "asset", "amount", "recipient""#;
    let shop = Proxied::with_config(&format!(
        "[defaults]\ncaller_headers = ['x-who']\ncaller_cookies = ['sid']\nleave_out = [{terms}]"
    ))
    .await;
    let alice = |rest| [("x-who", "alice"), ("cookie", rest)];
    shop.mock.fail_settle(Fault::LoseRequest);
    assert_eq!(shop.buy_as(None, &alice("sid=1")).await.status(), 503);
    shop.app.price.store(5000, std::sync::atomic::Ordering::Relaxed);
    assert_served(&shop.buy_as(None, &alice("sid=1")).await, "MISS");
    assert_eq!(shop.settlements(), 1);

    let id = identifier();
    let first = shop.buy_as(Some(&id), &alice("sid=1; csrf_token=1")).await;
    assert_replays(&shop.buy_as(Some(&id), &alice("sid=1; csrf_token=2")).await, &first);
    for other in [alice("sid=2"), [("x-who", "bob"), ("cookie", "sid=1")]] {
        assert_problem(&shop.buy_as(Some(&id), &other).await, 409, "identifier_conflict", "settled");
    }
}
