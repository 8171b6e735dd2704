use e2e::{
    shop::{Order, Shop},
    solana::{Cluster, EXPIRY, FEE_PAYER, NETWORK, TOKEN},
    wire,
};
use serde_json::{Value, json};
use x402_idempotency::operator::Standing;

use crate::support::{self, RunCommand};

/// An unresolved purchase, and its payer.
async fn strand(shop: &Shop, cluster: &Cluster, form: &str, fault: &str) -> (Order, String) {
    let wallet = cluster.wallet().await;
    cluster.inject(fault).await;
    (shop.send_to_strand(wire::identifier(), &cluster.build(&wallet, TOKEN, form).await).await, wallet)
}

#[tokio::test]
#[ignore = "needs Node.js"]
async fn purchase_is_shown_resolved_from_a_busy_wallet_and_booked_in_usdc() {
    let cluster = Cluster::start().await;
    let shop = support::on_solana(&cluster).await;
    let wallet = cluster.wallet().await;
    let newest = json!({ "method": "getLatestBlockhash", "params": [{ "commitment": "confirmed" }] });
    let signed_with: Value = cluster.call("rpc/0", newest).await;
    cluster.inject("drop_answer").await;
    let order =
        shop.send_to_strand(wire::identifier(), &cluster.build(&wallet, TOKEN, "official").await).await;
    let id = cluster.transfers(&wallet).await.remove(0).transaction;

    let shown = shop.run(&["show", &order.key, "--json"], "").await.json(0);
    assert_eq!([&shown["payer"], &shown["network"], &shown["fee_payer"]], [&*wallet, NETWORK, FEE_PAYER]);
    assert_eq!(shown["blockhash"], signed_with["result"]["value"]["blockhash"]);
    assert_eq!(shown["memo"].as_str().map(str::len), Some(32));
    let params = json!([shown["token_account"], { "commitment": "confirmed" }]);
    let listed: Value =
        cluster.call("rpc/0", json!({ "method": "getSignaturesForAddress", "params": params })).await;
    assert_eq!(listed["result"][0]["signature"], *id);

    let resolve = async |url: &str, flags: &[&str]| {
        let shared =
            ["resolve", &order.key, "--json", "--yes", "--ledger", shop.market.store_url(), "--rpc", url];
        shop.run(&[&shared, flags].concat(), "").await
    };
    resolve(&cluster.rpc(), &["--release"]).await.assert(1, "settled it");
    assert_eq!(resolve(&cluster.rpc(), &["--confirmations", "32"]).await.json(3)["outcome"], "unresolved");
    cluster.call::<Value>("busy", json!({ "wallet": wallet, "count": 50 })).await;
    let ran = resolve(&cluster.node(json!({ "pageSize": 2 })).await, &[]).await;
    assert_eq!(ran.json(0)["transaction"], *id);
    assert!(ran.stderr.starts_with("searching"), "{ran:?}");

    let sales = shop.run(&["sales", "--json", "--payer", &wallet], "").await.json(0)["sales"].take();
    assert_eq!(sales.as_array().map(Vec::len), Some(1));
    assert_eq!([&sales[0]["transaction"], &sales[0]["amount"], &sales[0]["asset"]], [&*id, "1000", TOKEN]);
    shop.run(&["sales", "--transaction", &id], "").await.assert(0, "0.001000 USDC");
}

#[tokio::test]
#[ignore = "needs Node.js"]
async fn release_needs_force_unless_a_node_proves_that_it_is_unpaid() {
    let cluster = Cluster::start().await;
    let shop = support::on_solana(&cluster).await;
    let (proven, _) = strand(&shop, &cluster, "official", "drop_request").await;
    let (expired, _) = strand(&shop, &cluster, "official", "drop_request").await;
    let resolve = async |order: &Order, flags: &[&str], input| {
        shop.run(&[&["resolve", &order.key], flags].concat(), input).await
    };
    let flaws = json!({ "prunedBefore": cluster.advance(0).await, "only": ["getSignaturesForAddress"] });
    let (whole, pruned) = (cluster.rpc(), cluster.node(flaws).await);
    resolve(&expired, &["--release", "--rpc", &whole], "y\n").await.assert(1, "no node has proven");

    cluster.advance(EXPIRY).await;
    resolve(&expired, &["--release"], "y\n").await.assert(1, "no node has proven");
    resolve(&expired, &["--rpc", &pruned], "y\n").await.assert(1, "does not reach back");
    assert_eq!(shop.standing(&expired).await, Some(Standing::Unresolved));
    resolve(&expired, &["--release", "--rpc", &pruned], "y\n")
        .await
        .assert(1, "accept the risk with --force");
    resolve(&expired, &["--release", "--force", "--rpc", &pruned], "y\n").await.assert(0, "nothing proves");
    resolve(&proven, &["--rpc", &whole], "y\n").await.assert(0, "can never settle");
    assert_eq!((shop.standing(&expired).await, shop.standing(&proven).await), (None, None));
}
