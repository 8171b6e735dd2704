//! examples/deploy/nginx.conf, with only its addresses and its certificate changed.

use std::{collections::BTreeMap, future::pending, sync::Arc};

use axum::{Json, Router, body::Body, extract::Request, routing};
use bytes::Bytes;
use e2e::{
    manual::read,
    market::{Market, Network},
    process::eventually,
    seller::serve,
    servers::{Nginx, Tls, free_port},
    wire::{assert_replays, assert_served, get, header, json},
};
use http::{HeaderMap, Response};
use serde_json::json;
use x402_idempotency_testkit::TestBuyer;

use super::replaced;
use crate::support::{Proxied, Sidecar};

pub fn before(upstream: &str, tls: &Tls) -> Nginx {
    let address = format!("127.0.0.1:{}", free_port());
    let changes = [
        ("listen 443", &*format!("listen {address}")),
        ("/etc/ssl/shop/", &tls.file("")),
        ("http://127.0.0.1:8402", upstream),
    ];
    Nginx::start_with(&replaced(&read("examples/deploy/nginx.conf"), &changes), &format!("https://{address}"))
}

pub fn buyer(nginx: &Nginx, tls: &Tls) -> TestBuyer {
    let authority = reqwest::Certificate::from_pem(&std::fs::read(tls.file("ca.pem")).unwrap()).unwrap();
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([authority]).build().unwrap();
    let origin = nginx.url.clone();
    TestBuyer::new(Router::new().fallback(async move |request: Request| {
        let sending = client.get(format!("{origin}{}", request.uri())).headers(request.headers().clone());
        Response::from(sending.send().await.unwrap()).map(Body::new)
    }))
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn a_long_challenge_and_its_payment_pass() {
    let (mut shop, tls) = (Proxied::start(&["--trust-forwarded"]).await, Tls::generate());
    let terms =
        json!({ "extra": { "name": "USDC", "version": "2", "schema": "x".repeat(7000) } }).to_string();
    let long = [("x-test-terms", terms.as_str())];
    let defaults = Nginx::start(&shop.proxy.url);
    let refused = TestBuyer::over_http(&defaults.url).unwrap().send(get("/paid", &long), None).await.unwrap();
    assert_eq!(refused.status(), 502);

    let nginx = before(&shop.proxy.url, &tls);
    shop.buyer = buyer(&nginx, &tls);
    assert!(header(&shop.send(&long).await, "payment-required").len() > 8192);
    let first = shop.start_buying(&long).await.unwrap();
    assert_served(&first, "MISS");
    assert_replays(&shop.start_buying(&long).await.unwrap(), &first);
    assert_eq!(shop.settlements(), 1);
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn the_app_sees_the_true_buyer_and_its_hang_up() {
    // Each request that waits holds one.
    let waiting = Arc::new(());
    let weak = Arc::downgrade(&waiting);
    let wait = async move || {
        let _held = weak.upgrade();
        pending::<Bytes>().await
    };
    let echo = async |headers: HeaderMap| {
        let texts =
            headers.iter().map(|(name, value)| (name.to_string(), value.to_str().unwrap().to_owned()));
        Json(texts.collect::<BTreeMap<_, _>>())
    };
    let app = serve(Router::new().route("/wait", routing::get(wait)).fallback(echo)).await;
    let (market, tls) = (Market::served().await, Tls::generate());
    let proxy = Sidecar::start(&app, market.facilitator_url(), &["--trust-forwarded"]).await;
    let nginx = before(&proxy.url, &tls);
    let buyer = buyer(&nginx, &tls);

    let forged = ["forwarded", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto", "x-real-ip"];
    let seen = json(&buyer.send(get("/", &forged.map(|name| (name, "forged"))), None).await.unwrap());
    assert!(!seen.to_string().contains("forged"), "{seen}");
    assert_eq!((&seen["x-forwarded-proto"], &seen["host"]), (&json!("https"), &json!("127.0.0.1")));
    let upgrade = get("/", &[("connection", "upgrade"), ("upgrade", "websocket")]);
    assert_eq!(json(&buyer.send(upgrade, None).await.unwrap())["upgrade"], "websocket");

    let request = tokio::spawn(async move { buyer.send(get("/wait", &[]), None).await.is_ok() });
    eventually("the request", async || (Arc::strong_count(&waiting) == 2).then_some(())).await;
    request.abort();
    let hang_up = eventually("the hang-up", async || (Arc::strong_count(&waiting) == 1).then_some(()));
    // The proxy's own timeout would end the request after a minute.
    tokio::time::timeout(std::time::Duration::from_secs(30), hang_up).await.unwrap();
}
