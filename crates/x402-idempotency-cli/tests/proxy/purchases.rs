//! First attempts, and the match of a paywall's calls to them.

use e2e::{
    market::Network,
    wire::{assert_problem, assert_replays, assert_served, get, identifier, json},
};
use serde_json::json;
use x402_idempotency_testkit::Fault;

use crate::support::{Proxied, Sidecar, client, free_port};

const NO_BUYERS: &str = r#"proxy_connections{listener="buyers"} 0"#;

#[tokio::test]
async fn the_app_gets_the_key_that_the_ledger_has_and_never_a_forged_one() {
    let shop = Proxied::start(&[]).await;
    let (id, forged) = (identifier(), ("x-purchase-key", "forged"));
    let mut keys = Vec::new();
    for (id, headers) in
        [(Some(&*id), &[forged][..]), (None, &[forged]), (None, &[forged, ("idempotency-key", "7")])]
    {
        keys.push(json(&shop.buy_as(id, headers).await)["key"].take());
    }
    let sales = shop.proxy.sales(|sales| sales.len() == 3).await;
    assert!(keys.iter().all(|key| sales.iter().any(|sale| sale["key"] == *key)), "{keys:?} {sales:?}");
}

#[tokio::test]
async fn the_host_is_kept_and_counts_without_its_port() {
    let (shop, id) = (Proxied::start(&[]).await, identifier());
    let first = shop.buy_as(Some(&id), &[("host", "Shop.example:81"), ("accept-encoding", "br")]).await;
    assert_eq!(
        (&json(&first)["host"], &json(&first)["encoding"]),
        (&json!("Shop.example:81"), &json!("identity"))
    );
    assert_replays(&shop.buy_as(Some(&id), &[("host", "shop.example:82")]).await, &first);
    let other = shop.buy_as(Some(&id), &[("host", "other.example:81")]).await;
    assert_problem(&other, 409, "identifier_conflict", "settled");
    assert_eq!((&json(&other)["differs"], shop.settlements()), (&json!(["header:host"]), 1));
}

#[tokio::test]
async fn a_refused_payment_gets_the_paywalls_answer_and_can_be_made_anew() {
    let (shop, id) = (Proxied::start(&[]).await, identifier());
    shop.mock.fail_verify(Fault::Refuse("insufficient_funds"));
    assert_eq!(shop.buy_as(Some(&id), &[]).await.status(), 402);
    shop.mock.fail_settle(Fault::Refuse("insufficient_funds"));
    assert_eq!(shop.buy_as(Some(&id), &[]).await.status(), 402);
    shop.mock.fail_verify(Fault::LoseRequest);
    assert_problem(&shop.buy_as(Some(&id), &[]).await, 503, "facilitator_unavailable", "none");
    assert_served(&shop.buy_as(Some(&id), &[]).await, "MISS");
    assert_eq!(shop.settlements(), 1);
}

#[tokio::test]
async fn a_call_that_matches_no_request_never_reaches_the_facilitator() {
    let shop = Proxied::start(&[]).await;
    let under_way = shop.start_paying(&shop.sign(None).await, &[("x-test-gate", "1")]);
    shop.app.reaches("handler").await;
    let payment = shop.sign(None).await;
    let call =
        json!({ "x402Version": 2, "paymentPayload": payment, "paymentRequirements": payment["accepted"] });
    for (body, status) in [(call.to_string(), 409), ("{}".into(), 400), ("[[".into(), 400)] {
        for name in ["verify", "settle"] {
            let answer =
                client().post(format!("{}/{name}", shop.proxy.inner)).body(body.clone()).send().await;
            assert_eq!(answer.unwrap().status(), status);
        }
    }
    assert_eq!((shop.mock.verify_calls(), shop.mock.settle_calls()), (1, 0));
    shop.app.open_gate();
    assert_served(&under_way.await.unwrap(), "MISS");
}

#[tokio::test]
async fn a_buyer_that_hangs_up_is_not_charged_when_the_app_settles_all_the_same() {
    let shop = Proxied::start(&[]).await;
    let buyer = shop.start_paying(&shop.sign(None).await, &[("x-test-gate", "1")]);
    shop.app.reaches("handler").await;
    buyer.abort();
    shop.proxy.reports(r#"requests_total{outcome="in_progress"} 1"#).await;
    shop.app.open_gate();
    shop.app.reaches("settle 409").await;
    assert_eq!(shop.mock.settle_calls(), 0);
}

#[tokio::test]
async fn an_abandoned_request_cannot_settle_in_the_name_of_the_next() {
    let shop = Proxied::start(&[]).await;
    let payment = shop.sign(None).await;
    let cheap = shop.start_paying(&payment, &[("x-test-gate", "1"), ("x-test-charge", "1")]);
    shop.app.reaches("handler").await;
    cheap.abort();
    shop.proxy.reports(NO_BUYERS).await;
    shop.proxy.reports(r#"requests_total{outcome="in_progress"} 1"#).await;

    let next = shop.start_paying(&payment, &[("x-test-gate", "1")]);
    shop.proxy.reports(r#"proxy_requests_total{payment="present"} 2"#).await;
    // A whole other purchase, in which the second request has had every chance to reach the app.
    assert_served(&shop.buy_as(Some(&identifier()), &[("x-test-first", "1")]).await, "MISS");
    assert_eq!(shop.app.take_events(), ["verify 200", "handler", "settle 200", "handler"]);
    shop.app.open_gate();
    shop.app.open_gate();
    assert_served(&next.await.unwrap(), "MISS");
    assert_eq!(shop.app.take_events(), ["settle 409", "verify 200", "handler", "settle 200"]);
    assert_eq!(shop.settlements(), 2);
}

#[tokio::test]
async fn an_mcp_endpoint_may_be_behind_http_402() {
    let (shop, id) = (Proxied::start(&[]).await, identifier());
    let buy = async |call: u32, tool: &str| {
        let call =
            json!({ "jsonrpc": "2.0", "id": call, "method": "tools/call", "params": { "name": tool } });
        shop.buyer.buy(http::Request::post("/mcp").body(call.to_string().into()).unwrap(), &id).await.unwrap()
    };
    let first = buy(1, "quote").await;
    assert_replays(&buy(2, "quote").await, &first);
    assert_eq!(
        json(&buy(3, "other").await)["result"]["_meta"]["x402-idempotency/problem"]["code"],
        "identifier_conflict"
    );
    assert_eq!(shop.settlements(), 1);
}

#[tokio::test]
async fn a_slow_app_gives_504_with_the_true_payment() {
    let shop = Proxied::start(&["--upstream-timeout", "2s"]).await;
    let (gate, first) = (("x-test-gate", "1"), ("x-test-first", "1"));
    let (unpaid, paid) = (identifier(), identifier());
    let (late, early) = (&[gate], &[gate, first]);
    let answers = tokio::join!(shop.buy_as(Some(&unpaid), late), shop.buy_as(Some(&paid), early));
    assert_problem(&answers.0, 504, "upstream_timeout", "none");
    assert_problem(&answers.1, 504, "upstream_timeout", "settled");

    // The buyer was told that it was not charged, and so it must not be.
    shop.app.open_gate();
    shop.app.open_gate();
    shop.app.reaches("settle 409").await;
    assert_served(&shop.buy_as(Some(&paid), &[first]).await, "MISS");
    assert_eq!(shop.settlements(), 1);
}

#[tokio::test]
async fn the_facilitators_time_is_not_the_apps() {
    let shop = Proxied::start(&["--upstream-timeout", "2s"]).await;
    shop.mock.fail_settle(Fault::StallAnswer);
    let buyer = shop.start_paying(&shop.sign(None).await, &[]);
    shop.mock.stalled().await;
    // A request that began later has used up the whole timeout.
    assert_eq!(shop.buy_as(Some(&identifier()), &[("x-test-gate", "1")]).await.status(), 504);
    shop.mock.resume();
    assert_served(&buyer.await.unwrap(), "MISS");
}

#[tokio::test]
async fn an_app_that_is_down_gives_502_that_says_where_the_purchase_stands() {
    let (shop, id) = (Proxied::start(&[]).await, identifier());
    let (used, owed) = (shop.sign(None).await, identifier());
    shop.start_paying(&used, &[]).await.unwrap();
    shop.buy_as(Some(&id), &[]).await;
    shop.buy_as(Some(&owed), &[("x-test-first", "1"), ("x-test-status", "503")]).await;

    let nowhere = format!("http://127.0.0.1:{}", free_port());
    let proxy =
        Sidecar::start_in(shop.proxy.folder.clone(), &nowhere, shop.market.facilitator_url(), &[]).await;
    let send = async |id: Option<&str>, headers| {
        proxy.buyer().send(get("/paid", headers), Some(&shop.sign(id).await)).await.unwrap()
    };
    // Only the app can say whether its caller may still enter.
    assert_problem(&send(Some(&id), &[]).await, 502, "upstream_unavailable", "settled");
    assert_problem(&send(Some(&identifier()), &[]).await, 502, "upstream_unavailable", "none");
    let resent = proxy.buyer().send(get("/paid", &[]), Some(&used)).await.unwrap();
    assert_problem(&resent, 502, "upstream_unavailable", "settled");
    assert_problem(&send(Some(&owed), &[]).await, 502, "upstream_unavailable", "settled");
    assert_problem(&send(None, &[]).await, 502, "upstream_unavailable", "none");
    assert_problem(&send(None, &[("idempotency-key", "7")]).await, 502, "upstream_unavailable", "unknown");
    assert_problem(
        &proxy.buyer().send(get("/", &[]), None).await.unwrap(),
        502,
        "upstream_unavailable",
        "none",
    );
    assert_eq!(shop.settlements(), 3);
}

#[tokio::test]
async fn a_proxy_that_is_killed_in_verify_has_charged_nothing() {
    let (mut shop, id) = (Proxied::start(&["--lease", "600ms"]).await, identifier());
    shop.mock.fail_verify(Fault::StallAnswer);
    let buyer = shop.start_paying(&shop.sign(Some(&id)).await, &[]);
    shop.mock.stalled().await;
    buyer.abort();
    shop.proxy.restart().await;
    shop.mock.resume();
    assert_served(&shop.buy_as(Some(&id), &[]).await, "MISS");
    assert_eq!(shop.settlements(), 1);
}

#[tokio::test]
async fn a_cheap_call_cannot_pay_for_a_dear_request_with_the_same_signature() {
    let shop = Proxied::start(&[]).await;
    let payment = shop.sign(Some(&identifier())).await;
    let dear = shop.start_paying(&payment, &[("x-test-gate", "1")]);
    shop.app.reaches("handler").await;
    for (term, other) in [("amount", "1001"), ("asset", "0x01"), ("payTo", "0x01")] {
        let mut call = json!({ "x402Version": 2, "paymentPayload": payment, "paymentRequirements": payment["accepted"] });
        call["paymentRequirements"][term] = other.into();
        let answer = client().post(format!("{}/settle", shop.proxy.inner)).json(&call).send().await;
        assert_eq!(answer.unwrap().status(), 409);
    }
    shop.app.open_gate();
    assert_served(&dear.await.unwrap(), "MISS");

    let cheap = shop.buy_as(Some(&identifier()), &[("x-test-first", "1"), ("x-test-price", "1")]).await;
    assert_eq!((cheap.status().as_u16(), shop.mock.settle_calls()), (402, 1));
}
