//! The official Express paywall, client and facilitator on LiteSVM. Payments are counted in the token accounts.

use std::process::Command;

use e2e::{
    market::{Market, Solana},
    process::{Process, eventually},
    solana::{EXPIRY, FINALITY, SELLER, TOKEN, TOKEN_2022},
    wire::{assert_problem, assert_replays, get, transaction},
};
use serde_json::{Value, json};

use crate::support::{Sidecar, free_port};

/// A proxy and its app. Its first node is stuck in the past, and must neither mislead nor hide the second.
async fn open() -> (Market<Solana>, Sidecar, Process) {
    let (market, port) = (Market::solana().await, free_port());
    let cluster = &market.cluster;
    let stuck = cluster.node(json!({ "stuckAt": cluster.advance(0).await - 100 })).await;
    let flags = ["--rpc", &stuck, "--rpc", &cluster.rpc(), "--lease", "3s"];
    let proxy = Sidecar::start(&format!("http://127.0.0.1:{port}"), cluster.facilitator(), &flags).await;
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/solana/dist/proxied-seller.js");
    let arguments = [script, &proxy.inner, &port.to_string(), SELLER, TOKEN, TOKEN_2022];
    let mut app = Process::spawn(Command::new("node").args(arguments));
    app.line_after("listening ").await;
    (market, proxy, app)
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Node.js"]
async fn check_finds_the_paywall_and_the_node() {
    let (market, proxy, _app) = open().await;
    let url = format!("{}/{TOKEN}", proxy.url);
    proxy.check(&["--url", &url, "--rpc", &market.cluster.rpc()]).await.assert(0, "came back to the proxy");
    proxy.check(&["--url", &url]).await.assert(1, "has no node");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Node.js"]
async fn lost_answer_or_transaction_failed_with_the_money_moved_is_served_and_booked_once() {
    let ((market, proxy, _app), mut paid) = (open().await, Vec::new());
    for mint in [TOKEN, TOKEN_2022] {
        for fault in ["drop_answer", "lose_send_answer"] {
            let order = market.purchase(&format!("/{mint}")).await;
            market.cluster.inject(fault).await;
            assert_problem(&market.buy(&proxy.url, &order).await, 503, "payment_unresolved", "unknown");
            assert_eq!(market.cluster.transfers(&order.wallet).await.len(), 1, "{fault}");

            let served = market.buy(&proxy.url, &order).await;
            assert_replays(&market.buy(&proxy.url, &order).await, &served);
            market.assert_paid_for(&order.wallet, &served).await;
            paid.push(json!([order.wallet, transaction(&served), mint, "1000"]));
        }
    }
    assert_eq!(market.cluster.settle_calls().await, paid.len());
    let sales = proxy.sales(|sales| sales.len() >= paid.len()).await;
    let booked = sales.iter().map(|it| json!([it["payer"], it["transaction"], it["asset"], it["amount"]]));
    assert_eq!(booked.collect::<Vec<_>>(), paid);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Node.js"]
async fn killed_proxy_and_expired_blockhash_each_end_in_one_transfer() {
    let (market, mut proxy, _app) = open().await;
    let order = market.purchase(&format!("/{TOKEN_2022}")).await;
    let (buyer, request, payment) =
        (proxy.buyer(), get(&order.path, &[]), market.sign(&proxy.url, &order).await);
    market.cluster.inject("hold_answer").await;
    let attempt = tokio::spawn(async move { buyer.send(request, Some(&payment)).await });
    market.cluster.holding().await;
    proxy.restart().await;
    attempt.await.unwrap().unwrap_err();
    market.cluster.release().await;
    let answer = async || Some(market.buy(&proxy.url, &order).await).filter(|it| it.status() != 503);
    market.assert_paid_for(&order.wallet, &eventually("a final answer", answer).await).await;

    let order = market.purchase(&format!("/{TOKEN}")).await;
    market.cluster.inject("drop_request").await;
    assert_problem(&market.buy(&proxy.url, &order).await, 503, "payment_unresolved", "unknown");
    market.cluster.advance(EXPIRY - FINALITY).await;
    assert_problem(&market.buy(&proxy.url, &order).await, 503, "payment_unresolved", "unknown");
    assert_eq!(market.cluster.transfers(&order.wallet).await, []);
    market.cluster.advance(EXPIRY).await;
    market.assert_paid_for(&order.wallet, &market.buy(&proxy.url, &order).await).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Node.js"]
async fn stock_buyer_is_handed_its_abandoned_purchase_and_pays_for_the_next() {
    let (market, proxy, _app) = open().await;
    let wallet = market.cluster.wallet().await;
    let buy = async || {
        let order = json!({ "wallet": wallet, "url": format!("{}/{TOKEN}", proxy.url) });
        let report: Value = market.cluster.call("buy", order).await;
        (report["status"].as_u64().unwrap(), market.cluster.transfers(&wallet).await.len())
    };
    market.cluster.inject("drop_answer").await;
    assert_eq!([buy().await, buy().await, buy().await], [(503, 1), (200, 1), (200, 2)]);
}
