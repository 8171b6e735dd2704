//! Bad nodes. Most are asked about a payment that landed, where "never" would charge the buyer twice.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{Json, Router, http::StatusCode, routing::post};
use e2e::{
    chain::{Chain, Rail, RpcProxy, Terms},
    solana::{Cluster, EXPIRY},
};
use serde_json::{Value, json};
use x402_idempotency::{Authorization, Resolution, Resolver};
use x402_idempotency_rpc::Endpoint;
use x402_idempotency_seller::Seller;
use x402_idempotency_solana::{Node, SolanaResolver};

use crate::support::{Pinned, assert_fails};

const LISTING: &str = "getSignaturesForAddress";

/// A payment that landed 100 slots after it was signed, and whose blockhash has since expired.
struct Landed {
    cluster: Cluster,
    pinned: Pinned,
    id: String,
    signed_in: u64,
}

impl Landed {
    async fn long_ago(form: &str) -> Self {
        let cluster = Cluster::start().await;
        let (pinned, signed_in) = (Pinned::new(&cluster, form).await, cluster.advance(0).await);
        cluster.advance(100).await;
        let id = cluster.submit(&pinned.payment).await;
        cluster.advance(EXPIRY).await;
        Self { cluster, pinned, id, signed_in }
    }

    async fn ask(&self, flaws: Value) -> Result<Resolution, String> {
        self.pinned.ask(&self.cluster.node(flaws).await).await
    }
}

#[tokio::test]
#[ignore = "needs Node.js"]
async fn pruned_node_proves_nothing_even_where_other_calls_reach_a_whole_one() {
    let landed = Landed::long_ago("official").await;
    let first = landed.signed_in + 150;
    // What is left of the history must not pass for all of it.
    landed
        .cluster
        .submit(&landed.cluster.build(&landed.pinned.wallet, e2e::solana::TOKEN, "legacy").await)
        .await;
    landed.cluster.advance(EXPIRY).await;
    assert_fails(landed.ask(json!({ "prunedBefore": first })).await, "has no block");

    let balanced = landed.cluster.node(json!({ "prunedBefore": first, "only": [LISTING] })).await;
    let resolver = SolanaResolver::from_url(&balanced).unwrap();
    assert_fails(landed.pinned.put_to(&resolver).await, "does not reach back");
}

#[tokio::test]
#[ignore = "needs Node.js"]
async fn lagging_node_proves_nothing_although_it_calls_the_blockhash_invalid() {
    let mut landed = Landed::long_ago("legacy").await;
    for after_signing in [-50, 10, 90] {
        let stuck_at = landed.signed_in.saturating_add_signed(after_signing);
        assert_eq!(landed.ask(json!({ "stuckAt": stuck_at })).await, Ok(Resolution::Open), "{after_signing}");
    }
    // With no time to go by, the search starts where the node is, and finds the block on a node that is ahead.
    landed.pinned.authorization = Authorization::new(landed.pinned.payment.clone(), Value::Null).unwrap();
    let flaws = json!({ "stuckAt": landed.signed_in - 1, "only": ["isBlockhashValid", LISTING] });
    assert_eq!(landed.ask(flaws).await, Ok(Resolution::Open));
}

#[tokio::test]
#[ignore = "needs Node.js"]
async fn listing_from_a_node_that_is_behind_the_one_that_saw_the_expiry_proves_nothing() {
    let landed = Landed::long_ago("official").await;
    let flaws = json!({ "stuckAt": landed.signed_in + 90, "only": [LISTING] });
    assert_fails(landed.ask(flaws).await, "Minimum context slot");
}

#[tokio::test]
#[ignore = "needs Node.js"]
async fn wrong_clock_only_lengthens_the_search() {
    for clock_ahead in [-420, 60] {
        let cluster = Cluster::start().await;
        let paid = Pinned::new(&cluster, "legacy").await;
        let lost = Pinned::new(&cluster, "legacy").await;
        let id = cluster.submit(&paid.payment).await;
        cluster.call::<Value>("busy", json!({ "wallet": paid.wallet, "count": 10 })).await;
        cluster.advance(3000).await;
        let node = cluster.node(json!({ "clockAhead": clock_ahead, "pageSize": 5 })).await;
        assert_eq!(paid.ask(&node).await, Ok(Resolution::settled(id)));
        if clock_ahead > 0 {
            assert_eq!(lost.ask(&node).await, Ok(Resolution::Never));
        }
    }
}

#[tokio::test]
#[ignore = "needs Node.js"]
async fn failing_archive_hides_no_payment() {
    let mut landed = Landed::long_ago("official").await;
    landed.pinned.authorization = landed.pinned.authorization.with_transaction(&landed.id);
    assert_eq!(landed.ask(json!({ "losesTransactions": true })).await, Ok(Resolution::settled(&landed.id)));

    let hidden = Landed::long_ago("hidden").await;
    let node = hidden.cluster.node(json!({ "losesTransactions": true })).await;
    let resolver = SolanaResolver::from_url(&node).unwrap();
    assert_eq!(hidden.pinned.put_to(&resolver).await, Ok(Resolution::Open));
}

#[tokio::test]
#[ignore = "needs Node.js"]
async fn rate_limit_is_waited_out_and_is_never_an_answer() {
    let landed = Landed::long_ago("official").await;
    assert_eq!(landed.ask(json!({ "answersInARow": 1 })).await, Ok(Resolution::settled(&landed.id)));

    let in_words =
        json!({ "error": { "code": -32005, "message": "Too many requests for a specific RPC call" } });
    for flaws in [json!({ "answersInARow": 0 }), json!({ "answer": in_words, "only": [LISTING] })] {
        let url = landed.cluster.node(flaws).await;
        let resolver =
            SolanaResolver::new([Endpoint::from_url(&url).unwrap().timeout(Duration::from_secs(3)).into()]);
        assert_fails(landed.pinned.put_to(&resolver).await, "rate limit");
    }
}

#[tokio::test]
#[ignore = "needs Node.js"]
async fn malformed_listing_proves_nothing() {
    let landed = Landed::long_ago("official").await;
    let entry = |id: &str, slot: u64| json!({ "signature": id, "slot": slot, "err": null });
    let (other, another) = ("1".repeat(64), format!("{}2", "1".repeat(63)));
    for (answer, says) in [
        (json!("<html>"), "no result"),
        (json!({ "result": null }), "invalid type"),
        (json!({ "result": [], "error": { "code": -32019 } }), "-32019"),
        (
            json!({ "result": [{ "signature": landed.id, "slot": 1, "confirmationStatus": "finalized" }] }),
            "`err`",
        ),
        (json!({ "result": [entry(&landed.id[..40], 1)] }), "does not fit"),
        (json!({ "result": [entry(&other, 1), entry(&another, 1 << 52)] }), "does not fit"),
        (json!({ "result": [entry(&other, 1 << 52)] }), "does not fit"),
    ] {
        assert_fails(landed.ask(json!({ "answer": answer, "only": [LISTING] })).await, says);
    }
}

#[tokio::test]
#[ignore = "needs Node.js"]
async fn one_good_node_is_enough_and_one_of_another_cluster_is_not_asked() {
    let landed = Landed::long_ago("official").await;
    let mainnet = json!({ "genesisHash": "5eykt4UsFv8P8NJdTREpY1vzqKqZKvdpKuc147dw2N9d" });
    assert_fails(landed.ask(mainnet.clone()).await, "no node serves");

    let down = format!("http://127.0.0.1:{}/api-key", e2e::servers::free_port());
    let error =
        SolanaResolver::from_url(&down).unwrap().resolve(&landed.pinned.authorization).await.unwrap_err();
    assert!(
        error.to_string().contains("getGenesisHash") && !format!("{error:?}").contains("api-key"),
        "{error}"
    );

    let mut urls = vec![down];
    for flaws in [mainnet, json!({ "stuckAt": landed.signed_in }), json!({ "answersInARow": 1 })] {
        urls.push(landed.cluster.node(flaws).await);
    }
    let resolver = SolanaResolver::new(urls.iter().map(|url| Node::from_url(url).unwrap()));
    assert_eq!(landed.pinned.put_to(&resolver).await, Ok(Resolution::settled(&landed.id)));
}

#[tokio::test]
#[ignore = "needs Node.js"]
async fn an_old_purchase_is_dated_in_a_few_calls_however_long_slots_are() {
    for (milliseconds, hours) in [(400, 72), (250, 72), (200, 30), (200, 168)] {
        let cluster = Cluster::start().await;
        cluster.call::<Value>("pace", json!(milliseconds as f64 / 1000.0)).await;
        let lost = Pinned::new(&cluster, "official").await;
        cluster.advance(hours * 3_600_000 / milliseconds).await;
        let node = cluster.node(json!({})).await;
        assert_eq!(lost.ask(&node).await, Ok(Resolution::Never), "{milliseconds} ms");
        let calls = cluster.calls(&node, "getBlock").await + cluster.calls(&node, "getBlocks").await;
        println!("{milliseconds} ms, {hours} h: {calls} calls for blocks");
        assert!(calls <= 50, "{milliseconds} ms: {calls}");
    }
}

#[tokio::test]
#[ignore = "needs Node.js"]
async fn rate_limit_is_known_in_any_providers_words_and_on_a_gateways_page() {
    let pinned = Pinned::new(&Cluster::start().await, "official").await;
    let in_words = json!({ "error": { "code": -32000, "message": "Too many concurrent requests" } });
    for (status, body) in
        [(StatusCode::OK, in_words.to_string()), (StatusCode::FORBIDDEN, "Rate exceeded".into())]
    {
        let answer = async move || (status, [("retry-after", "60")], body);
        let url = e2e::seller::serve(Router::new().route("/", post(answer))).await;
        assert_fails(pinned.ask(&url).await, "would hold getGenesisHash up");
    }
}

#[tokio::test]
#[ignore = "needs Node.js"]
async fn node_that_just_stalled_is_not_waited_for_once_another_says_open() {
    let cluster = Cluster::start().await;
    let pinned = Pinned::new(&cluster, "official").await;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let silent = Endpoint::from_url(&format!("http://{}", listener.local_addr().unwrap())).unwrap();
    let hasty = SolanaResolver::new([silent.clone().timeout(Duration::from_millis(200)).into()]);
    assert_fails(pinned.put_to(&hasty).await, "did not decide");

    let resolver =
        SolanaResolver::new([silent.timeout(Duration::MAX).into(), Node::from_url(&cluster.rpc()).unwrap()]);
    let answer = tokio::time::timeout(Duration::from_secs(50), pinned.put_to(&resolver)).await;
    assert_eq!(answer, Ok(Ok(Resolution::Open)));
}

#[tokio::test]
#[ignore = "needs Node.js"]
async fn url_that_comes_to_point_at_another_cluster_proves_nothing_there() {
    let cluster = Cluster::start().await;
    let pinned = Pinned::new(&cluster, "official").await;
    let target = Arc::new(Mutex::new(cluster.rpc()));
    let upstream = target.clone();
    let relay = async move |Json(call): Json<Value>| {
        let http = reqwest::Client::builder().no_proxy().build().unwrap();
        let url = upstream.lock().unwrap().clone();
        http.post(url).json(&call).send().await.unwrap().bytes().await.unwrap()
    };
    let url = e2e::seller::serve(Router::new().route("/", post(relay))).await;
    let resolver = SolanaResolver::from_url(&url).unwrap();
    assert_eq!(pinned.put_to(&resolver).await, Ok(Resolution::Open));

    cluster.advance(EXPIRY).await;
    let mainnet =
        cluster.node(json!({ "genesisHash": "5eykt4UsFv8P8NJdTREpY1vzqKqZKvdpKuc147dw2N9d" })).await;
    *target.lock().unwrap() = mainnet;
    assert_fails(pinned.put_to(&resolver).await, "another cluster");
    *target.lock().unwrap() = cluster.rpc();
    assert_eq!(pinned.put_to(&resolver).await, Ok(Resolution::Never));
}

#[tokio::test]
#[ignore = "needs Node.js and anvil"]
async fn seller_asks_each_node_its_kind_once() {
    let (cluster, chain) = (Cluster::start().await, Chain::start().await);
    let (solana, evm) = (cluster.node(json!({})).await, RpcProxy::start(&chain).await);
    let seller = Seller::builder().store_url("memory").rpc_url(&solana).rpc_url(evm.url());
    let resolver = seller.open().await.unwrap().resolver();
    let on_evm = chain.wallet().await.sign(Terms::new(Rail::Eip3009, 3600)).authorization();
    let on_solana = Pinned::new(&cluster, "official").await.authorization;
    for authorization in [&on_evm, &on_evm, &on_solana, &on_solana, &on_evm] {
        assert_eq!(resolver.resolve(authorization).await.unwrap(), Resolution::Open);
    }
    assert_eq!(cluster.calls(&solana, "eth_chainId").await, 1);
    assert!(evm.take_calls().iter().all(|call| call.method.starts_with("eth_")));
}
