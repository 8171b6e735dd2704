use e2e::{
    chain::{Chain, Rail, RpcProxy, Signed, Terms},
    process::eventually,
    servers::free_port,
    shop::{Order, Shop},
    wire,
};
use x402_idempotency::operator::Standing;
use x402_idempotency_testkit::Fault;

use crate::support::{self, RunCommand};

/// An unresolved purchase with a real signature, which the test can then settle or cancel on the chain.
pub async fn strand(shop: &Shop, chain: &Chain) -> (Order, Signed) {
    let signed = chain.wallet().await.sign(Terms::new(Rail::Eip3009, 300));
    let sign = |payment: &mut serde_json::Value| payment["payload"] = signed.payment()["payload"].take();
    (shop.strand_altered(Fault::LoseRequest, sign).await, signed)
}

#[tokio::test]
#[ignore = "needs anvil"]
async fn chain_decides_between_open_settled_and_released() {
    let (shop, chain) = (support::open().await, Chain::start().await);
    let ask = async |order: &Order, flags: &[&str], input| {
        shop.run(&[&["resolve", &order.key, "--json", "--rpc", chain.url()], flags].concat(), input).await
    };

    let (order, signed) = strand(&shop, &chain).await;
    assert_eq!(ask(&order, &["--yes"], "").await.json(3)["outcome"], "unresolved");
    let transaction = chain.settle(&signed).await.to_string();
    assert_eq!(ask(&order, &["--confirmations", "50"], "").await.json(3)["outcome"], "unresolved");
    assert_eq!(ask(&order, &[], "").await.json(0)["transaction"], *transaction);
    assert_eq!(shop.standing(&order).await, Some(Standing::Settled));

    let (order, signed) = strand(&shop, &chain).await;
    chain.cancel(&signed).await;
    chain.finalize().await;
    ask(&order, &[], "n\n").await.assert(1, "can never settle");
    assert_eq!(shop.standing(&order).await, Some(Standing::Unresolved));
    assert_eq!(ask(&order, &[], "y\n").await.json(0)["outcome"], "released");
    wire::assert_served(&shop.retry(&order).await, "MISS");
}

#[tokio::test]
#[ignore = "needs anvil"]
async fn one_run_finishes_a_search_that_takes_the_resolver_several_tries() {
    let (shop, chain) = (support::open().await, Chain::start().await);
    let (order, signed) = strand(&shop, &chain).await;
    chain.mine(150).await;
    let transaction = chain.settle(&signed).await.to_string();
    chain.mine(5).await;
    // It keeps no old state, and allows one block a query.
    let node = RpcProxy::start(&chain).await;
    node.refuse(|call| match call.method.as_str() {
        "eth_getLogs" => call.params[0]["fromBlock"] != call.params[0]["toBlock"],
        method => method == "eth_call" && call.params[1].is_string(),
    });

    let ran = shop.run(&["resolve", &order.key, "--json", "--rpc", node.url()], "").await;
    assert_eq!(ran.json(0)["transaction"], *transaction);
    assert!(ran.stderr.starts_with("searching"), "{ran:?}");
}

#[tokio::test]
#[ignore = "needs anvil"]
async fn a_node_that_has_lost_the_payment_releases_nothing_even_after_the_expiry() {
    let (shop, chain) = (support::open().await, Chain::start().await);
    let signed = chain.wallet().await.sign(Terms::new(Rail::Eip3009, 10));
    let order = shop
        .strand_altered(Fault::LoseRequest, |it| it["payload"] = signed.payment()["payload"].take())
        .await;
    chain.settle(&signed).await;
    let node = RpcProxy::start(&chain).await;
    node.rewrite(|call, result| {
        Ok(if call.method == "eth_getLogs" { serde_json::json!([]) } else { result })
    });
    let pinned = shop.idempotency.operator().inspect(order.key.parse().unwrap()).await.unwrap().unwrap();
    let expiry = pinned.authorization().unwrap().expires_at().unwrap();
    eventually("the expiry", async || expiry.elapsed().ok()).await;

    let ran = shop.run(&["resolve", &order.key, "--release", "--yes", "--rpc", node.url()], "").await;
    assert_eq!((ran.status, shop.standing(&order).await), (1, Some(Standing::Unresolved)), "{ran:?}");
}

#[tokio::test]
async fn node_that_is_down_changes_nothing_and_its_key_is_not_printed() {
    let shop = support::open().await;
    let order = shop.strand(Fault::LoseAnswer).await;
    let node = format!("http://127.0.0.1:{}/v2/api-key", free_port());
    let ran = shop.run(&["resolve", &order.key, "--rpc", &node, "--yes"], "").await;
    ran.assert(1, "nothing was changed");
    assert!(!ran.everything().contains("api-key"), "{ran:?}");
    assert_eq!(shop.standing(&order).await, Some(Standing::Unresolved));
}
