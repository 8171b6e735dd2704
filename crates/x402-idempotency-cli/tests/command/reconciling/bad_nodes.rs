//! EVM nodes that lag, are pruned, lie by omission, limit their callers, or stop.

use std::{
    fs,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use e2e::{
    chain::{Call, Chain, Rail, RpcCall, RpcProxy, SELLER, TOKEN, abi},
    process::eventually,
    servers::free_port,
};
use serde_json::{Value, json};
use x402_idempotency_reconcile::U256;

use super::{Books, age, assert_unchecked, entries, made_up_hash, pay};

struct Scene {
    books: Books,
    chain: Chain,
    node: RpcProxy,
    /// A payment that is in no sale, between two that are.
    missed: String,
    missed_in: u64,
}

/// `blocks` lie between each payment and the next.
async fn scene(blocks: u64) -> Scene {
    let (books, chain) = (Books::open().await, Chain::start().await);
    let wallet = chain.wallet().await;
    books.sell(&chain, &wallet).await;
    chain.mine(blocks).await;
    let missed = pay(&chain, &wallet, Rail::Eip3009, 1000).await;
    let missed_in = number(&chain.rpc("eth_blockNumber", json!([])).await).unwrap();
    chain.mine(blocks).await;
    books.sell(&chain, &wallet).await;
    age(&chain).await;
    Scene { node: RpcProxy::start(&chain).await, books, chain, missed, missed_in }
}

fn number(quantity: &Value) -> Option<u64> {
    u64::from_str_radix(quantity.as_str()?.strip_prefix("0x")?, 16).ok()
}

/// The first and the last block of a query for logs.
fn range(call: &RpcCall) -> Option<(u64, u64)> {
    number(&call.params[0]["fromBlock"]).zip(number(&call.params[0]["toBlock"]))
}

fn is_wider_than(call: &RpcCall, blocks: u64) -> bool {
    range(call).is_some_and(|(first, last)| last - first >= blocks)
}

#[tokio::test]
#[ignore = "needs anvil"]
async fn list_that_lacks_a_payment_is_no_all_clear() {
    let Scene { books, chain, node, missed, .. } = scene(1).await;
    // It makes the balance what it would be without the payment.
    chain.order("anvil_setBalance", json!([SELLER, U256::from(u64::MAX)])).await;
    chain.send(SELLER, Call::new(TOKEN, abi::transferCall { to: TOKEN, value: U256::from(1000) })).await;
    chain.finalize().await;
    node.rewrite(move |call, mut result| {
        if let Some(logs) = result.as_array_mut().filter(|_| range(call).is_some()) {
            logs.retain(|log| log["transactionHash"] != *missed);
        }
        Ok(result)
    });
    assert_unchecked(&books.report(node.url(), 3).await, "do not add up");
    books.run(&["--rpc", node.url()]).await.assert(3, "could not be checked");

    let report = books.run(&["--json", "--rpc", node.url(), "--rpc", chain.url()]).await.json(3);
    assert_eq!((entries(&report["differences"]).len(), &report["unchecked"]), (1, &json!([])));
}

#[tokio::test]
#[ignore = "needs anvil"]
async fn node_that_lists_nothing_makes_no_sale_a_difference() {
    let Scene { books, chain, node, .. } = scene(1).await;
    let lists_nothing = |call: &RpcCall, result| Ok(if range(call).is_some() { json!([]) } else { result });
    node.rewrite(lists_nothing);
    let report = books.report(node.url(), 3).await;
    assert_unchecked(&report, "do not add up");
    assert_eq!(report["matched"], 2, "their receipts show them");

    node.rewrite(move |call, result| match &*call.method {
        "eth_getTransactionReceipt" => Ok(Value::Null),
        _ => lists_nothing(call, result),
    });
    let report = books.report(node.url(), 3).await;
    assert_unchecked(&report, "do not add up");
    assert_eq!(report["unchecked"][0]["count"], 2);

    // With all the money gone again, the balance shows nothing wrong.
    chain.order("anvil_setBalance", json!([SELLER, U256::from(u64::MAX)])).await;
    chain.send(SELLER, Call::new(TOKEN, abi::transferCall { to: TOKEN, value: U256::from(3000) })).await;
    chain.finalize().await;
    node.rewrite(lists_nothing);
    assert_unchecked(&books.report(node.url(), 3).await, "leaves out a transfer");
}

#[tokio::test]
#[ignore = "needs anvil"]
async fn pruned_node_checks_what_it_has_and_names_the_rest() {
    let Scene { books, chain: _chain, node, missed, missed_in } = scene(6).await;
    let is_pruned = move |block: Option<u64>| block.is_some_and(|block| block < missed_in - 2);
    node.rewrite(move |call, result| match &*call.method {
        "eth_getLogs" if is_pruned(range(call).map(|it| it.0)) => Err("pruned history unavailable"),
        "eth_call" if is_pruned(number(&call.params[1])) => Err("missing trie node"),
        "eth_getTransactionReceipt" if is_pruned(number(&result["blockNumber"])) => Ok(Value::Null),
        _ => Ok(result),
    });
    let report = books.report(node.url(), 3).await;
    assert_eq!(entries(&report["differences"]), [("chain_only", &*missed)]);
    assert!(
        report["matched"] == 1 && report["unchecked"].to_string().contains("pruned history"),
        "{report:#}"
    );

    // All its logs are there, but nothing shows that.
    node.refuse(|call| call.method == "eth_call" && call.params[1] != "latest");
    let report = books.report(node.url(), 3).await;
    assert_eq!(entries(&report["differences"]), [("chain_only", &*missed)]);
    assert!(report["matched"] == 2 && report["unchecked"].to_string().contains("archive node"), "{report:#}");
}

#[tokio::test]
#[ignore = "needs anvil"]
async fn node_that_lags_makes_no_sale_a_difference() {
    let (books, chain) = (Books::open().await, Chain::start().await);
    let (wallet, node) = (chain.wallet().await, RpcProxy::start(&chain).await);
    chain.finalize().await;
    let head: Value = chain.rpc("eth_getBlockByNumber", json!(["latest", false])).await;
    books.sell(&chain, &wallet).await;
    age(&chain).await;
    // It stopped before the sale began, shortly after it began, or long ago.
    for (seconds, since) in [(60, "1h"), (200, "1d"), (2000, "5s")] {
        if seconds == 200 {
            books.add(wallet.address(), made_up_hash(), |it| it.time = super::ago(205)).await;
        }
        let mut head = head.clone();
        head["timestamp"] = format!("{:#x}", super::in_hours(0) - seconds).into();
        node.rewrite(move |call, result| match &*call.method {
            "eth_getBlockByNumber" if number(&call.params[0]).is_none() => Ok(head.clone()),
            "eth_getTransactionReceipt" => Ok(Value::Null),
            _ => Ok(result),
        });
        let report = books.run(&["--json", "--rpc", node.url(), "--since", since]).await.json(3);
        assert_unchecked(&report, "behind the chain");
    }
    node.refuse(|call| call.params[0] == "finalized");
    assert_unchecked(&books.report(node.url(), 3).await, "names no final block");
}

#[tokio::test]
#[ignore = "needs anvil"]
async fn caps_on_range_and_rate_and_repeated_logs_change_nothing() {
    let Scene { books, chain, node, .. } = scene(10).await;
    let expected = books.report(chain.url(), 3).await;
    node.rewrite(|call, result| match result {
        _ if is_wider_than(call, 5) => Err("eth_getLogs is limited to a 5 range"),
        Value::Array(logs) => Ok([logs.clone(), logs].concat().into()),
        _ => Ok(result),
    });
    let mut calls = 0;
    node.limit(move |_| {
        calls += 1;
        (calls % 15 == 0).then_some(0)
    });
    assert_eq!(books.report(node.url(), 3).await, expected);
}

#[tokio::test]
#[ignore = "needs anvil"]
async fn run_that_is_killed_or_cut_off_goes_on_from_there() {
    let Scene { books, chain, node, missed_in, .. } = scene(25).await;
    let kept = || fs::read_dir(books.cache().join("x402-idempotency/reconcile")).unwrap().count();
    let is_old =
        move |call: &RpcCall| range(call).is_some_and(|(first, last)| first == last && last < missed_in - 22);
    for is_killed in [true, false] {
        let was_held = Arc::new(AtomicBool::new(false));
        node.refuse(|call| is_wider_than(call, 1));
        if is_killed {
            let holding = was_held.clone();
            node.hold(move |call| {
                holding.fetch_or(is_old(call), Relaxed);
                is_old(call)
            });
            let mut run = books.start(&["--rpc", node.url()]);
            eventually("a held call", async || was_held.load(Relaxed).then_some(())).await;
            run.kill().unwrap();
            run.wait().unwrap();
            node.hold(|_| false);
        } else {
            let mut is_out = false;
            node.refuse(move |call| {
                is_out |= is_old(call);
                is_out || is_wider_than(call, 1)
            });
            assert_unchecked(&books.report(node.url(), 3).await, "gave no answer");
            node.refuse(|call| is_wider_than(call, 1));
        }
        assert_eq!(kept(), 1);
        // The chain has gone on meanwhile, with one more sale.
        books.sell(&chain, &chain.wallet().await).await;
        chain.finalize().await;
        node.take_calls();

        let ran = books.run(&["--json", "--rpc", node.url()]).await;
        assert_eq!(kept(), 0);
        assert_eq!(ran.json(3), books.report(chain.url(), 3).await);
        assert!(
            ran.stderr.contains("going on from where") && ran.stderr.contains("reading the ledger"),
            "{ran:?}"
        );
        assert!(node.take_calls().iter().filter_map(range).all(|range| range != (missed_in, missed_in)));
    }
}

#[tokio::test]
async fn node_that_fails_is_no_all_clear_and_its_key_is_not_printed() {
    let books = Books::open().await;
    let refusal = json!({ "error": { "code": -1, "message": "\u{1b}[2Jthe key secret-key is not valid" } });
    let refusing = e2e::seller::serve(axum::Router::new().fallback(async move || refusal.to_string())).await;
    for origin in [refusing, format!("http://127.0.0.1:{}", free_port())] {
        let ran = books.run(&["--rpc", &format!("{origin}/v2/secret-key")]).await;
        ran.assert(1, "could not be checked: node 1 named no network");
        assert!(!ran.everything().contains("secret-key") && !ran.everything().contains('\u{1b}'), "{ran:?}");
    }
    books.run(&["--rpc", "wss://127.0.0.1/secret-key"]).await.assert(1, "http or https");
}
