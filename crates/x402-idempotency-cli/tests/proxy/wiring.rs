//! A paywall that goes round the proxy, and receipts that only look like one.

use std::{
    process::Command,
    sync::{Arc, Mutex},
};

use axum::{Json, Router};
use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use e2e::{
    chain::{Chain, OfficialFacilitator},
    market::{Market, Network},
    mcp::{Agent, Order, Software},
    process::Process,
    seller::serve,
    shop::{Headers, Shop},
    solana::{Cluster, SELLER, TOKEN, TOKEN_2022},
    wire::{assert_problem, assert_served, get, header, identifier},
};
use http::{Method, Response};
use serde_json::{Value, json};

use crate::support::{
    Proxied, Sidecar, client, free_port,
    replica::{Framework, Replica},
};

const NETWORK: &str = "eip155:84532";
const CHECKS: (&str, &str) = ("x-test-checks", "1");

async fn post(
    shop: &Shop<Proxied>,
    path: &str,
    payment: Value,
    headers: Headers<'_>,
    length: usize,
) -> Response<Bytes> {
    let mut request = get(path, headers).map(|_| vec![b'x'; length].into());
    *request.method_mut() = Method::POST;
    shop.buyer.send(request, Some(&payment)).await.unwrap()
}

async fn buy(shop: &Shop<Proxied>, path: &str, headers: Headers<'_>) -> Response<Bytes> {
    post(shop, path, shop.sign(Some(&identifier())).await, headers, 0).await
}

/// With a payment whose signature the proxy cannot find.
async fn buy_with_voucher(shop: &Shop<Proxied>, path: &str) -> Response<Bytes> {
    let mut payment = shop.sign(Some(&identifier())).await;
    payment["payload"] = json!({ "voucher": identifier() });
    post(shop, path, payment, &[], 0).await
}

/// Of a transaction that the proxy has not seen.
fn receipt(payer: &str, network: &str) -> String {
    let receipt = json!({ "success": true, "transaction": identifier(), "payer": payer, "network": network });
    BASE64_STANDARD.encode(receipt.to_string())
}

#[track_caller]
fn assert_refused(response: &Response<Bytes>) {
    assert_problem(response, 502, "upstream_misconfigured", "none");
}

async fn start_app(command: &mut Command) -> Process {
    let mut app = Process::spawn(command);
    app.line_after("listening ").await;
    app
}

#[tokio::test]
async fn once_the_paywall_has_gone_round_the_proxy_nobody_is_charged_until_that_is_mended() {
    let (shop, id) = (Proxied::start(&[]).await, identifier());
    shop.app.point_at(shop.market.facilitator_url());
    assert_eq!(shop.buy_as(Some(&identifier()), &[]).await.status(), 200);
    for (id, steering) in [(Some(&*id), &[][..]), (None, &[]), (None, &[("x-test-first", "1")])] {
        assert_problem(&shop.buy_as(id, steering).await, 502, "upstream_misconfigured", "none");
    }
    // A paywall asks this of each of its facilitators, whichever it then picks.
    assert_eq!(shop.proxy.page("supported").await.0, 200);
    assert_eq!((shop.buy_as(None, &[]).await.status().as_u16(), shop.settlements()), (502, 1));
    shop.proxy.logs("payments on eip155:84532 are refused").await;

    shop.app.point_at(&shop.proxy.inner);
    assert_served(&shop.buy_as(Some(&id), &[]).await, "MISS");
    shop.app.take_events();
    assert_served(&shop.buy_as(None, &[]).await, "MISS");
    assert_eq!(shop.app.take_events(), ["verify 200", "handler", "settle 200"]);
    assert_eq!(shop.settlements(), 3);
}

/// A paywall that checks signatures fails every trial, so it sells only where there is no doubt.
async fn assert_raises_no_doubt(shop: &Shop<Proxied>, receipt: &str) {
    let before = shop.settlements();
    assert_eq!(buy(shop, "/paid", &[CHECKS, ("x-test-repeats", receipt)]).await.status(), 200);
    assert_served(&buy(shop, "/paid", &[CHECKS]).await, "MISS");
    assert_eq!(shop.settlements(), before + 1);
}

#[tokio::test]
async fn a_receipt_that_the_app_repeats_stops_no_sale_while_the_ledger_is_down() {
    let shop =
        Proxied::start(&["--ledger", &format!("postgres://nobody@127.0.0.1:{}/none", free_port())]).await;
    let first = shop.buy_as(None, &[]).await;
    assert_raises_no_doubt(&shop, header(&first, "payment-response")).await;
}

#[tokio::test]
async fn a_receipt_that_the_app_repeats_stops_no_sale_after_a_restart() {
    let mut shop = Proxied::start(&[]).await;
    let first = shop.buy_as(None, &[]).await;
    shop.proxy.sales(|sales| sales.len() == 1).await;
    shop.proxy.restart().await;
    assert_raises_no_doubt(&shop, header(&first, "payment-response")).await;
}

#[tokio::test]
async fn a_receipt_of_another_payer_or_network_stops_no_sale() {
    let shop = Proxied::start(&[]).await;
    assert_raises_no_doubt(&shop, &receipt(&e2e::chain::SELLER.to_string(), NETWORK)).await;
    assert_raises_no_doubt(&shop, &receipt(shop.buyer.payer(), "eip155:1")).await;
}

#[tokio::test]
async fn a_receipt_that_the_app_repeats_or_relays_is_not_booked_as_a_sale() {
    let shop = Proxied::start(&[]).await;
    let first = shop.buy_as(None, &[]).await;
    let others = [receipt(shop.buyer.payer(), NETWORK), receipt(&e2e::chain::SELLER.to_string(), NETWORK)];
    for repeated in others.iter().map(String::as_str).chain([header(&first, "payment-response")]) {
        for identifier in [None, Some(e2e::wire::identifier())] {
            let answer = shop.buy_as(identifier.as_deref(), &[("x-test-repeats", repeated)]).await;
            assert_eq!(header(&answer, "payment-response"), repeated);
            assert!(!answer.headers().contains_key("x-payment-identifier-cache"));
        }
    }
    let last = shop.buy_as(None, &[]).await;
    assert_served(&last, "MISS");
    assert_eq!((shop.proxy.sales(|sales| sales.len() >= 2).await.len(), shop.settlements()), (2, 2));
}

#[tokio::test]
async fn a_charge_that_went_round_the_proxy_is_booked_although_the_app_replays_by_name() {
    let shop = Proxied::start(&[]).await;
    shop.app.point_at(shop.market.facilitator_url());
    assert_served(&shop.buy(&[("x-test-replays", "1")]).await, "MISS");
    assert_eq!((shop.proxy.sales(|sales| !sales.is_empty()).await.len(), shop.settlements()), (1, 1));
}

#[tokio::test]
async fn a_receipt_that_follows_a_call_stops_no_sale() {
    let shop = Proxied::start(&[]).await;
    let relayed = receipt(shop.buyer.payer(), NETWORK);
    let failed = buy(&shop, "/paid", &[CHECKS, ("x-test-status", "500"), ("x-test-relays", &relayed)]).await;
    assert_eq!(header(&failed, "payment-response"), relayed);
    assert_served(&buy(&shop, "/paid", &[CHECKS]).await, "MISS");
    assert_eq!(shop.settlements(), 1);
}

#[tokio::test]
async fn a_buyer_who_names_the_payer_of_a_relayed_receipt_stops_no_sale() {
    let shop = Proxied::start(&[]).await;
    let relayed = receipt(shop.buyer.payer(), NETWORK);
    assert_eq!(buy(&shop, "/relay", &[("x-test-repeats", &relayed)]).await.status(), 200);
    assert_served(&buy(&shop, "/paid", &[CHECKS]).await, "MISS");
    assert_served(&buy_with_voucher(&shop, "/paid").await, "MISS");
    assert_served(&buy(&shop, "/relay", &[]).await, "MISS");
    assert_eq!(shop.settlements(), 3);
}

#[tokio::test]
async fn no_receipt_and_no_other_route_ends_a_real_doubt() {
    let shop = Proxied::start(&[]).await;
    shop.app.point_at(shop.market.facilitator_url());
    assert_eq!(buy(&shop, "/paid", &[]).await.status(), 200);
    for path in ["/relay", "/paid"] {
        buy(&shop, path, &[("x-test-repeats", &receipt(shop.buyer.payer(), NETWORK))]).await;
    }
    shop.app.point_at(&shop.proxy.inner);
    assert_served(&buy(&shop, "/relay", &[]).await, "MISS");
    shop.app.point_at(shop.market.facilitator_url());
    assert_refused(&buy(&shop, "/paid", &[]).await);
    assert_refused(&buy(&shop, "/other", &[]).await);
    assert_eq!(shop.settlements(), 2);
}

#[tokio::test]
async fn a_payment_of_an_unknown_form_is_refused_only_where_the_sign_came_from() {
    let shop = Proxied::start(&[]).await;
    shop.app.point_at(shop.market.facilitator_url());
    assert_eq!(buy_with_voucher(&shop, "/paid").await.status(), 200);
    assert_refused(&buy_with_voucher(&shop, "/paid").await);
    assert_refused(&buy(&shop, "/other", &[]).await);
    assert_eq!(shop.settlements(), 1);

    shop.app.point_at(&shop.proxy.inner);
    shop.app.take_events();
    assert_served(&buy_with_voucher(&shop, "/other").await, "MISS");
    assert_eq!(shop.app.take_events(), ["verify 200", "handler", "settle 200"]);
    assert_served(&buy_with_voucher(&shop, "/paid").await, "MISS");
    assert_eq!(shop.settlements(), 3);
}

#[tokio::test]
async fn a_long_body_is_tried_unless_the_guard_has_not_read_it() {
    let config = "[defaults]\nmax_request_bytes = 16_777_216\n[paths.\"/stream\"]\nleave_out = [\"body\"]";
    let shop = Proxied::with_config(config).await;
    let upload =
        async |path, length| post(&shop, path, shop.sign(Some(&identifier())).await, &[], length).await;
    shop.app.point_at(shop.market.facilitator_url());
    assert_eq!(upload("/paid", 9 << 20).await.status(), 200);
    assert_refused(&upload("/other", 9 << 20).await);
    assert_refused(&upload("/stream", 100).await);
    assert_eq!(shop.settlements(), 1);

    // It cannot be tried, so its route must show the fault by itself.
    assert_eq!(upload("/stream", 3 << 20).await.status(), 200);
    assert_eq!(upload("/stream", 3 << 20).await.status(), 502);
    assert_eq!(shop.settlements(), 2);

    shop.app.point_at(&shop.proxy.inner);
    for (path, length) in [("/paid", 9 << 20), ("/stream", 100), ("/stream", 3 << 20)] {
        assert_served(&upload(path, length).await, "MISS");
    }
    assert_eq!(shop.settlements(), 5);
}

#[tokio::test]
#[ignore = "needs anvil, Node.js and Python"]
async fn official_paywalls_sell_once_when_miswired_and_again_when_mended() {
    for framework in [Framework::Express, Framework::ExpressV1, Framework::FastApi] {
        let market = Market::evm().await;
        let mut replica = Replica::start(&market, framework).await;
        for path in framework.paths() {
            let wallet = market.chain.wallet().await;
            replica.app.kill();
            replica.app = framework.start(market.facilitator.url(), replica.port).await;
            let first = replica.buy(&wallet, path, None).await;
            for next in framework.paths() {
                assert_refused(&replica.buy(&wallet, next, None).await);
            }
            replica.app.kill();
            replica.app = framework.start(&replica.proxy.inner, replica.port).await;
            let second = replica.buy(&wallet, path, Some(&identifier())).await;
            market.assert_paid_for(&wallet, &[&first, &second], &format!("{framework:?} {path}")).await;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Node.js"]
async fn a_paywall_on_solana_sells_once_when_miswired_and_again_when_mended() {
    let (cluster, port) = (Cluster::start().await, free_port().to_string());
    let proxy = Sidecar::start(&format!("http://127.0.0.1:{port}"), cluster.facilitator(), &[]).await;
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/solana/dist/proxied-seller.js");
    let start = async |url| {
        start_app(Command::new("node").args([script, url, &port, SELLER, TOKEN, TOKEN_2022])).await
    };
    let wallet = cluster.wallet().await;
    let buy = async |mint| {
        let payment = cluster.sign(&wallet, &format!("{}/{mint}", proxy.url), Some(&identifier())).await;
        proxy.buyer().send(get(&format!("/{mint}"), &[]), Some(&payment)).await.unwrap()
    };
    let mut app = start(cluster.facilitator()).await;
    assert_eq!(buy(TOKEN).await.status(), 200);
    assert_refused(&buy(TOKEN_2022).await);
    assert_refused(&buy(TOKEN).await);
    assert_eq!(cluster.transfers(&wallet).await.len(), 1);

    app.kill();
    let _app = start(&proxy.inner).await;
    assert_served(&buy(TOKEN_2022).await, "MISS");
    assert_served(&buy(TOKEN).await, "MISS");
    assert_eq!(cluster.transfers(&wallet).await.len(), 3);
}

#[tokio::test]
#[ignore = "needs anvil, Node.js and Python"]
async fn a_tool_sells_once_when_miswired_and_again_when_mended() {
    let chain = Chain::start().await;
    let facilitator = OfficialFacilitator::start(&chain).await;
    let python = std::env::var_os("TEST_PYTHON").expect("TEST_PYTHON is not set: use tests/run");
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/python/mcp_seller.py");
    for (framing, software) in [("events", Software::Rmcp), ("json", Software::Python)] {
        let (port, wallet) = (free_port().to_string(), chain.wallet().await);
        let proxy = Sidecar::start(&format!("http://127.0.0.1:{port}"), facilitator.url(), &[]).await;
        let start = async |url| {
            let app = start_app(Command::new(&python).args([script, url, &port, framing])).await;
            (app, Agent::connect(software, &format!("{}/mcp", proxy.url), &wallet).await)
        };
        let order = || Order { city: identifier(), ..Order::default() };
        let (mut app, agent) = start(facilitator.url()).await;
        agent.call(&order()).await.goods();
        assert_eq!(agent.call(&order()).await.refusal(), Some(("upstream_misconfigured", "none")));
        assert_eq!(chain.transfers(wallet.address()).await.len(), 1);

        app.kill();
        let (_app, agent) = start(&proxy.inner).await;
        for _ in 0..2 {
            agent.call(&order()).await.goods();
        }
        assert_eq!(chain.transfers(wallet.address()).await.len(), 3);
        // Only the first was tried.
        proxy.reports(r#"proxy_calls_total{operation="verify",outcome="refused"} 1"#).await;
    }
}

#[tokio::test]
async fn a_tools_trial_has_its_own_id_and_its_answer_has_the_buyers() {
    let (shop, ids) = (Proxied::start(&[]).await, Arc::new(Mutex::new(Vec::new())));
    let (seen, relayed) = (ids.clone(), json!({ "success": true, "transaction": identifier() }));
    let tool = async move |Json(call): Json<Value>| {
        seen.lock().unwrap().push(call["id"] == 7);
        let meta = if call["id"] == 7 { json!({ "x402/payment-response": relayed }) } else { json!({}) };
        Json(json!({ "jsonrpc": "2.0", "id": call["id"], "result": { "content": [], "_meta": meta } }))
    };
    let proxy =
        Sidecar::start(&serve(Router::new().fallback(tool)).await, shop.market.facilitator_url(), &[]).await;
    for _ in 0..2 {
        let params = json!({ "name": "free", "_meta": { "x402/payment": shop.sign(None).await } });
        let call = json!({ "jsonrpc": "2.0", "id": 7, "method": "tools/call", "params": params });
        let reply = client().post(format!("{}/mcp", proxy.url)).json(&call).send().await.unwrap();
        assert_eq!(reply.json::<Value>().await.unwrap()["id"], 7);
    }
    assert_eq!(*ids.lock().unwrap(), [true, false, false]);
}
