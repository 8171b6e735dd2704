//! The signed webhook.

use std::sync::{Arc, Mutex};

use aws_lc_rs::hmac;
use axum::{Router, extract::State};
use base64::{Engine, prelude::BASE64_STANDARD};
use e2e::{
    seller::serve,
    wire::{json, transaction},
};
use http::{HeaderMap, StatusCode};
use serde_json::Value;

use crate::support::Proxied;

const KEY: &[u8] = b"a key of twenty-four bytes";

type Posts = Arc<Mutex<Vec<(HeaderMap, String)>>>;

#[tokio::test]
async fn a_sale_is_posted_and_signed_until_the_answer_is_2xx() {
    let answer = async |State(posts): State<Posts>, headers: HeaderMap, body: String| {
        let mut posts = posts.lock().unwrap();
        posts.push((headers, body));
        if posts.len() == 1 { StatusCode::FOUND } else { StatusCode::NO_CONTENT }
    };
    let (posts, secret) = (Posts::default(), format!("whsec_{}", BASE64_STANDARD.encode(KEY)));
    let url = serve(Router::new().fallback(answer).with_state(posts.clone())).await;
    let shop = Proxied::start(&["--webhook", &url, "--webhook-secret", &secret]).await;
    let bought = shop.buy_as(None, &[]).await;
    let sales = shop.proxy.sales(|sales| sales.iter().any(|sale| sale["fulfilled"] == true)).await;

    let posts = posts.lock().unwrap();
    assert_eq!(posts.len(), 2);
    for (headers, body) in posts.iter() {
        let text = |name| headers[name].to_str().unwrap();
        let signed = format!("{}.{}.{body}", text("webhook-id"), text("webhook-timestamp"));
        let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, KEY), signed.as_bytes());
        assert_eq!(text("webhook-signature"), format!("v1,{}", BASE64_STANDARD.encode(tag)));
        assert_eq!(sales[0]["id"], text("webhook-id"));
        let sale = &serde_json::from_str::<Value>(body).unwrap()["data"];
        assert_eq!(
            (&sale["key"], &sale["transaction"]),
            (&json(&bought)["key"], &transaction(&bought).into())
        );
    }
}

#[tokio::test]
async fn a_dead_webhook_and_a_sale_to_refund_show_in_the_gauges_and_do_not_fill_the_log() {
    let shop = Proxied::start(&[
        "--webhook",
        "http://127.0.0.1:1",
        "--webhook-secret",
        &BASE64_STANDARD.encode(KEY),
    ])
    .await;
    for _ in 0..19 {
        shop.buy_as(None, &[]).await;
    }
    shop.buy_as(None, &[("x-test-first", "1"), ("x-test-status", "500")]).await;
    shop.proxy.reports("unfulfilled 20").await;
    shop.proxy.reports("undelivered 1").await;
    let lines = shop.proxy.process.stderr().matches("the fulfilment hook failed").count();
    assert!((1..10).contains(&lines), "{lines}");
}
