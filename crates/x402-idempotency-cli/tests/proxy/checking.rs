//! `check --url`.

use e2e::{
    chain::Chain,
    market::Market,
    wire::{assert_served, json},
};
use serde_json::json;

use crate::support::{
    Proxied,
    facilitator::{BASE, POLYGON, Scripted, start_before},
    replica::{Framework, Replica},
};

async fn passes_only_a_right_set_up(framework: Framework) {
    let market = Market::evm().await;
    let (mut replica, other_chain) =
        tokio::join!(Replica::start(&market, framework), Chain::start_with_id(8453));
    let is_listed = framework != Framework::ExpressV1;
    for path in framework.paths() {
        let url = format!("{}{path}", replica.proxy.url);
        let ran = replica.proxy.check(&["--url", &url, "--rpc", market.chain.url()]).await;
        for line in [
            "went through the proxy",
            "is protected",
            if is_listed { "facilitator offers" } else { "does not list" },
            "came back",
            "has a node",
            "ledger takes",
        ] {
            ran.assert(if is_listed { 0 } else { 3 }, line);
        }
    }
    let (url, app) =
        (format!("{}/last", replica.proxy.url), format!("http://127.0.0.1:{}/last", replica.port));
    for (flags, line) in [
        (&["--url", &url][..], "eip155:84532 has no node"),
        (&["--url", &url, "--rpc", other_chain.url()], "eip155:84532 has no node"),
        (&["--url", &app, "--rpc", market.chain.url()], "did not go through the proxy"),
        (&["--url", &replica.proxy.url, "--rpc", market.chain.url()], "Give a URL that has a paywall"),
    ] {
        replica.proxy.check(flags).await.assert(1, line);
    }
    replica.restart_app(market.facilitator.url()).await;
    replica.check(&market).await.assert(1, "its call did not come back");
    replica.app.kill();
    replica.check(&market).await.assert(1, "no answer from the app");

    // Nothing was charged or made, and nothing is left.
    assert!(market.facilitator.calls().await.verify > 0 && market.facilitator.calls().await.settle == 0);
    assert!(replica.proxy.sales(|_| true).await.is_empty());
    assert!(replica.proxy.run(&["list"]).await.output.contains("No unresolved purchases"));
}

#[tokio::test]
#[ignore = "needs anvil and Node.js"]
async fn express_passes_only_when_it_is_set_up_right() {
    tokio::join!(
        passes_only_a_right_set_up(Framework::Express),
        passes_only_a_right_set_up(Framework::ExpressV1)
    );
}

#[tokio::test]
async fn the_facilitator_and_each_offer_are_judged() {
    let facilitator = Scripted::start(&[POLYGON]).await;
    let (proxy, app) = start_before(&[&facilitator], &[]).await;
    let check = async |header: &str| proxy.check(&["--url", &proxy.url, "--header", header]).await;
    check("a: b").await.assert(1, "The facilitator does not offer `exact` on eip155:84532");

    facilitator.support(&[BASE]);
    let other_price = check("x-test-price: 2000").await;
    other_price.assert(1, "has other terms than its challenge");
    other_price.assert(1, "The proxy itself has no node for eip155:84532");
    facilitator.answer("/x402/verify", 401, &json!({ "errorType": "unauthorized" }));
    // A paywall that settles first is taken no further than verify either.
    check("x-test-first: 1").await.assert(1, "The facilitator gave no verdict");
    facilitator.answer("/x402/supported", 401, &json!({}));
    check("a: b").await.assert(1, "did not say what it offers");

    let passed = check(r#"x-test-terms: {"scheme":"batch-settlement"}"#).await;
    passed.assert(1, "`batch-settlement` on eip155:84532 passes unprotected");
    passed.assert(1, "No offer is protected");
    assert!(facilitator.settlements() == 0 && !app.take_events().contains(&"handler".to_owned()));
}

#[tokio::test]
async fn a_buyer_gets_nothing_and_pays_nothing_by_posing_as_a_check() {
    let shop = Proxied::start(&[]).await;
    let (payment, mark) = (shop.sign(None).await, ("x402-idempotency-check", "{}"));
    for headers in [&[mark][..], &[mark, ("x-test-first", "1")]] {
        assert_eq!(json(&shop.pay(&payment, headers).await)["has_called"], true);
    }
    assert!(shop.settlements() == 0 && !shop.app.take_events().contains(&"handler".to_owned()));
    assert_served(&shop.pay(&payment, &[]).await, "MISS");
}
