//! Health, metrics, logs and shutdown.

use e2e::{
    process::eventually,
    servers::{DURABLE, Redis},
    wire::{assert_replays, assert_served, identifier, json},
};
use serde_json::Value;
use tokio::net::{TcpListener, TcpStream};
use x402_idempotency_testkit::Fault;

use crate::support::{Proxied, Sidecar, client, free_port, whole};

#[tokio::test]
async fn the_inner_listener_has_health_metrics_and_what_is_supported() {
    let shop = Proxied::start(&[]).await;
    assert_served(&shop.buy_as(None, &[]).await, "MISS");
    assert_eq!(shop.proxy.page("health").await, (200, r#"{"status":"ok"}"#.into()));
    assert!(shop.proxy.page("v2/x402/supported").await.1.contains("eip155:84532"));
    assert_eq!(shop.proxy.page("settle").await.0, 404);
    shop.proxy.reports(r#"requests_total{outcome="paid"} 1"#).await;
    shop.proxy.reports(r#"proxy_requests_total{payment="absent"} 1"#).await;
    shop.proxy.reports(r#"proxy_calls_total{operation="settle",outcome="answered"} 1"#).await;
}

#[tokio::test]
async fn the_admin_listener_reaches_no_facilitator() {
    let mut shop = Proxied::start(&["--admin-listen=127.0.0.1:0"]).await;
    let (admin, payment) = (shop.proxy.process.line_after("admin ").await, shop.sign(None).await);
    let buyer = shop.start_paying(&payment, &[("x-test-gate", "1")]);
    shop.app.reaches("handler").await;
    let call = serde_json::json!({ "paymentPayload": payment, "paymentRequirements": payment["accepted"] });
    for path in ["settle", "verify", "supported", "discovery/resources", "health/settle"] {
        for request in
            [client().post(format!("{admin}/{path}")).json(&call), client().get(format!("{admin}/{path}"))]
        {
            assert_eq!(whole(request).await.status(), 404, "{path}");
        }
    }
    for path in ["health", "ready", "metrics"] {
        assert_eq!(whole(client().get(format!("{admin}/{path}"))).await.status(), 200, "{path}");
    }
    assert_eq!(shop.settlements(), 0);
    shop.proxy.process.signal("TERM");
    eventually("draining", async || {
        (whole(client().get(format!("{admin}/ready"))).await.status() == 503).then_some(())
    })
    .await;
    shop.app.open_gate();
    assert_served(&buyer.await.unwrap(), "MISS");
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn readiness_says_which_of_the_store_and_the_app_does_not_answer() {
    let (mut redis, port) = (Redis::start_with(DURABLE), free_port());
    let flags = ["--admin-listen=127.0.0.1:0", "--store", &redis.url()];
    let mut proxy = Sidecar::start(&format!("http://127.0.0.1:{port}"), "http://127.0.0.1:1", &flags).await;
    let admin = proxy.process.line_after("admin ").await;
    let ready = async || {
        let response = whole(client().get(format!("{admin}/ready"))).await;
        (response.status().as_u16(), json(&response)["store"] == "ok", json(&response)["app"] == "ok")
    };
    // An app that hangs still has its connections accepted.
    let listener = TcpListener::bind(("127.0.0.1", port)).await.unwrap();
    assert_eq!(ready().await, (503, true, false));
    tokio::spawn(axum::serve(listener, axum::Router::new()).into_future());
    assert_eq!(ready().await, (200, true, true));
    redis.kill();
    assert_eq!(ready().await, (503, false, true));
    assert_eq!(whole(client().get(format!("{admin}/health"))).await.status(), 200);
}

#[tokio::test]
async fn logs_can_be_json() {
    let shop = Proxied::start(&["--json-logs"]).await;
    shop.mock.fail_settle(Fault::LoseAnswer);
    let id = identifier();
    shop.buy_as(Some(&id), &[]).await;
    shop.proxy.logs("a facilitator call failed").await;
    for line in shop.proxy.process.stderr().lines() {
        let entry: Value = serde_json::from_str(line).unwrap();
        assert!(entry["level"].is_string() && entry["message"].is_string() && !line.contains(&id), "{line}");
    }
}

#[tokio::test]
async fn sigterm_lets_a_purchase_settle_and_be_booked() {
    let (mut shop, id) = (Proxied::start(&[]).await, identifier());
    let buyer = shop.start_paying(&shop.sign(Some(&id)).await, &[("x-test-gate", "1")]);
    shop.app.reaches("handler").await;
    shop.proxy.process.signal("TERM");
    let address = &shop.proxy.url["http://".len()..];
    eventually("the listener to close", async || TcpStream::connect(address).await.err()).await;
    assert_eq!(shop.proxy.page("health").await.0, 503);

    shop.app.open_gate();
    let first = buyer.await.unwrap();
    assert_served(&first, "MISS");
    assert!(shop.proxy.process.wait().await.success());
    assert_eq!(shop.proxy.sales(|_| true).await[0]["delivered"], true);
    shop.proxy.restart().await;
    assert_replays(&shop.buy_as(Some(&id), &[]).await, &first);
}

#[tokio::test]
async fn sigterm_waits_for_a_purchase_whose_buyer_has_left() {
    let (mut shop, id) = (Proxied::start(&[]).await, identifier());
    let buyer = shop.start_paying(&shop.sign(Some(&id)).await, &[("x-test-gate", "1")]);
    shop.app.reaches("handler").await;
    buyer.abort();
    shop.proxy.reports(r#"proxy_connections{listener="buyers"} 0"#).await;
    shop.proxy.process.signal("TERM");
    shop.proxy.logs("draining").await;
    shop.app.open_gate();
    assert!(shop.proxy.process.wait().await.success());
    shop.proxy.restart().await;
    assert_served(&shop.buy_as(Some(&id), &[]).await, "HIT");
    assert_eq!(shop.settlements(), 1);
}

#[tokio::test]
async fn a_drain_ends_at_its_timeout() {
    let mut shop = Proxied::start(&["--drain-timeout", "200ms", "--upstream-timeout", "4m"]).await;
    let (payment, buyer) = (shop.sign(Some(&identifier())).await, shop.buyer.clone());
    let request = e2e::wire::get("/paid", &[("x-test-gate", "1")]);
    let answer = tokio::spawn(async move { buyer.send(request, Some(&payment)).await });
    shop.app.reaches("handler").await;
    shop.proxy.process.signal("TERM");
    assert!(shop.proxy.process.wait().await.success());
    assert!(answer.await.unwrap().is_err());
    assert!(shop.proxy.process.stderr().contains("still under way"));
}
