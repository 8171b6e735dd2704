//! The official Express paywall, client and facilitator on LiteSVM. Payments are counted in the token accounts.

use std::process::Command;

use bytes::Bytes;
use e2e::{
    process::{Process, eventually},
    solana::{Cluster, EXPIRY, FINALITY, SELLER, TOKEN, TOKEN_2022, Transfer},
    wire::{assert_problem, assert_replays, get, identifier, transaction},
};
use http::Response;
use serde_json::{Value, json};

use crate::support::{Sidecar, free_port};

struct Shop {
    cluster: Cluster,
    proxy: Sidecar,
    _app: Process,
}

struct Order {
    wallet: String,
    path: String,
    identifier: String,
}

impl Shop {
    /// Its first node is stuck in the past, and must neither mislead nor hide the second.
    async fn open() -> Self {
        let (cluster, port) = (Cluster::start().await, free_port());
        let stuck = cluster.node(json!({ "stuckAt": cluster.advance(0).await - 100 })).await;
        let flags = ["--rpc", &stuck, "--rpc", &cluster.rpc(), "--lease", "3s"];
        let proxy = Sidecar::start(&format!("http://127.0.0.1:{port}"), cluster.facilitator(), &flags).await;
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/solana/dist/proxied-seller.js");
        let arguments = [script, &proxy.inner, &port.to_string(), SELLER, TOKEN, TOKEN_2022];
        let mut app = Process::spawn(Command::new("node").args(arguments));
        app.line_after("listening ").await;
        Self { cluster, proxy, _app: app }
    }

    async fn order(&self, mint: &str) -> Order {
        Order { wallet: self.cluster.wallet().await, path: format!("/{mint}"), identifier: identifier() }
    }

    async fn sign(&self, order: &Order) -> Value {
        let url = format!("{}{}", self.proxy.url, order.path);
        self.cluster.sign(&order.wallet, &url, Some(&order.identifier)).await
    }

    async fn buy(&self, order: &Order) -> Response<Bytes> {
        self.proxy.buyer().send(get(&order.path, &[]), Some(&self.sign(order).await)).await.unwrap()
    }

    async fn assert_paid_once(&self, order: &Order, response: &Response<Bytes>) {
        assert_eq!(response.status(), 200, "{response:?}");
        let transfer = Transfer { transaction: transaction(response), amount: 1000 };
        assert_eq!(self.cluster.transfers(&order.wallet).await, [transfer]);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Node.js"]
async fn lost_answer_or_transaction_failed_with_the_money_moved_is_served_and_booked_once() {
    let (shop, mut paid) = (Shop::open().await, Vec::new());
    for mint in [TOKEN, TOKEN_2022] {
        for fault in ["drop_answer", "lose_send_answer"] {
            let order = shop.order(mint).await;
            shop.cluster.inject(fault).await;
            assert_problem(&shop.buy(&order).await, 503, "payment_unresolved", "unknown");
            assert_eq!(shop.cluster.transfers(&order.wallet).await.len(), 1, "{fault}");

            let served = shop.buy(&order).await;
            assert_replays(&shop.buy(&order).await, &served);
            shop.assert_paid_once(&order, &served).await;
            paid.push(json!([order.wallet, transaction(&served), mint, "1000"]));
        }
    }
    assert_eq!(shop.cluster.settle_calls().await, paid.len());
    let sales = shop.proxy.sales(|sales| sales.len() >= paid.len()).await;
    let booked = sales.iter().map(|it| json!([it["payer"], it["transaction"], it["asset"], it["amount"]]));
    assert_eq!(booked.collect::<Vec<_>>(), paid);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Node.js"]
async fn killed_proxy_and_expired_blockhash_each_end_in_one_transfer() {
    let mut shop = Shop::open().await;
    let order = shop.order(TOKEN_2022).await;
    let (buyer, request, payment) = (shop.proxy.buyer(), get(&order.path, &[]), shop.sign(&order).await);
    shop.cluster.inject("hold_answer").await;
    let attempt = tokio::spawn(async move { buyer.send(request, Some(&payment)).await });
    shop.cluster.holding().await;
    shop.proxy.restart().await;
    attempt.await.unwrap().unwrap_err();
    shop.cluster.release().await;
    let answer = async || Some(shop.buy(&order).await).filter(|it| it.status() != 503);
    shop.assert_paid_once(&order, &eventually("a final answer", answer).await).await;

    let order = shop.order(TOKEN).await;
    shop.cluster.inject("drop_request").await;
    assert_problem(&shop.buy(&order).await, 503, "payment_unresolved", "unknown");
    shop.cluster.advance(EXPIRY - FINALITY).await;
    assert_problem(&shop.buy(&order).await, 503, "payment_unresolved", "unknown");
    assert_eq!(shop.cluster.transfers(&order.wallet).await, []);
    shop.cluster.advance(EXPIRY).await;
    shop.assert_paid_once(&order, &shop.buy(&order).await).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Node.js"]
async fn stock_buyer_is_handed_its_abandoned_purchase_and_pays_for_the_next() {
    let shop = Shop::open().await;
    let wallet = shop.cluster.wallet().await;
    let buy = async || {
        let order = json!({ "wallet": wallet, "url": format!("{}/{TOKEN}", shop.proxy.url) });
        let report: Value = shop.cluster.call("buy", order).await;
        (report["status"].as_u64().unwrap(), shop.cluster.transfers(&wallet).await.len())
    };
    shop.cluster.inject("drop_answer").await;
    assert_eq!([buy().await, buy().await, buy().await], [(503, 1), (200, 1), (200, 2)]);
}
