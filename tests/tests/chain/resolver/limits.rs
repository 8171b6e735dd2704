//! Nodes that allow five blocks a query and few calls, and searches that take several tries.

use std::{
    collections::HashSet,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use alloy_primitives::B256;
use e2e::chain::{FACILITATOR, Rail, RpcCall, Signed};
use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::sync::Notify;
use x402_idempotency::{Authorization, Resolution};
use x402_idempotency_evm::EvmResolver;
use x402_idempotency_rpc::Endpoint;

use super::{
    Bench,
    nodes::{asks_for_more_logs_than, log_requests, number},
    settled,
};

impl Bench {
    /// Signs a payment, and pins it at the chain's time.
    async fn pin(&self, rail: Rail) -> (Signed, Authorization) {
        let now = SystemTime::UNIX_EPOCH + Duration::from_secs(number(&self.head().await["timestamp"]));
        let signed = self.sign(rail);
        let authorization = signed.authorization().with_pinned_at(now);
        (signed, authorization)
    }

    /// A payment that settles this many blocks after it was pinned.
    async fn settle_after(&self, rail: Rail, blocks: u64) -> (Authorization, B256) {
        let (signed, authorization) = self.pin(rail).await;
        self.pass_blocks(blocks).await;
        (authorization, self.chain.settle(&signed).await)
    }

    async fn prune_and_cap(&self) {
        let old_state = self.old_state().await;
        self.proxy.refuse(move |call| old_state(call) || asks_for_more_logs_than(5, call));
    }

    /// One try, which is dropped as a guard drops it, once the node has answered `calls` requests.
    async fn try_for(&self, calls: usize, authorization: &Authorization) -> Resolution {
        let (spent, mut seen) = (Arc::new(Notify::new()), 0);
        let signal = spent.clone();
        self.proxy.limit(move |_| {
            seen += 1;
            if seen > calls {
                signal.notify_one();
            }
            None
        });
        tokio::select! {
            biased;
            () = spent.notified() => Resolution::Open,
            resolution = self.resolve_or_open(authorization) => resolution,
        }
    }

    /// Tries of eight requests each, until one proves something.
    async fn keep_trying(&self, authorization: &Authorization) -> Resolution {
        for _ in 0..100 {
            match self.try_for(8, authorization).await {
                Resolution::Open => {}
                proof => return proof,
            }
        }
        Resolution::Open
    }
}

#[tokio::test]
#[ignore = "needs anvil"]
async fn four_purchases_at_once_are_resolved_at_five_blocks_a_query_and_ten_calls_a_second() {
    let bench = Bench::start().await;
    bench.pass_blocks(100).await;
    let mut sent = Vec::new();
    for rail in [Rail::Eip3009, Rail::Eip3009, Rail::Permit2, Rail::Upto] {
        sent.push(bench.settle_after(rail, 20).await);
    }
    bench.pass_blocks(300).await;
    bench.prune_and_cap().await;
    let (start, mut window) = (Instant::now(), (0, 0));
    bench.proxy.limit(move |_| {
        let second = start.elapsed().as_secs();
        window = (second, if second == window.0 { window.1 + 1 } else { 1 });
        (window.1 > 10).then_some(0)
    });

    let answers = join_all(sent.iter().map(|(authorization, _)| bench.resolve_as(authorization))).await;
    assert_eq!(answers, sent.iter().map(|(_, transaction)| settled(*transaction)).collect::<Vec<_>>());
}

#[tokio::test]
#[ignore = "needs anvil"]
async fn rate_limit_is_taken_for_neither_a_range_cap_nor_pruned_state() {
    let bench = Bench::start().await;
    let (paid, transaction) = bench.settle_after(Rail::Eip3009, 20).await;
    let (signed, invalidated) = bench.pin(Rail::Permit2).await;
    bench.chain.cancel(&signed).await;
    bench.pass_blocks(40).await;
    // Each question about logs or old state is refused once.
    let mut asked = HashSet::new();
    bench.proxy.limit(move |call| {
        let is_search =
            call.method == "eth_getLogs" || (call.method == "eth_call" && call.params[1].is_string());
        (is_search && asked.insert(call.params.to_string())).then_some(0)
    });

    assert_eq!(bench.resolve_as(&paid).await, settled(transaction));
    assert_eq!(log_requests(&bench.proxy.take_calls()), 1);
    assert_eq!(bench.resolve_as(&invalidated).await, Resolution::Never);
}

#[tokio::test]
#[ignore = "needs anvil"]
async fn search_starts_where_the_payment_was_pinned() {
    let bench = Bench::start().await;
    bench.pass_blocks(300).await;
    let first_block = number(&bench.head().await["number"]) - 25;
    let mut sent = Vec::new();
    for rail in Rail::ALL {
        sent.push(bench.settle_after(rail, 1).await);
    }
    bench.pass_blocks(300).await;

    for (authorization, transaction) in sent {
        assert_eq!(bench.resolve_as(&authorization).await, settled(transaction));
        let calls = bench.proxy.take_calls();
        let is_near = |call: &RpcCall| match (call.method.as_str(), &call.params[1]) {
            ("eth_call", block) if block.is_string() => number(block).abs_diff(first_block) < 64,
            ("eth_getLogs", _) => number(&call.params[0]["fromBlock"]) >= first_block,
            _ => true,
        };
        assert!(calls.iter().all(is_near) && calls.len() <= 20, "{calls:#?}");
    }
}

#[tokio::test]
#[ignore = "needs anvil"]
async fn search_goes_on_where_a_dropped_call_left_it_even_if_the_hint_is_wrong() {
    let bench = Bench::start().await;
    for rail in [Rail::Eip3009, Rail::Permit2] {
        let (authorization, transaction) = bench.settle_after(rail, 200).await;
        bench.pass_blocks(200).await;
        bench.prune_and_cap().await;
        let late = authorization.pinned_at().unwrap() + Duration::from_secs(700);
        for authorization in [authorization.clone(), authorization.with_pinned_at(late)] {
            assert_eq!(bench.keep_trying(&authorization).await, settled(transaction), "{rail:?}");
        }
    }
}

#[tokio::test]
#[ignore = "needs anvil"]
async fn search_longer_than_one_calls_budget_says_so_and_is_finished_by_the_next() {
    let bench = Bench::start().await;
    let (authorization, transaction) = bench.settle_after(Rail::Eip3009, 600).await;
    bench.pass_blocks(5).await;
    bench.prune_and_cap().await;
    assert_eq!(bench.resolve_or_open(&authorization).await, Resolution::Open);
    assert!(bench.resolver.is_searching(&authorization));

    bench.proxy.refuse(|_| true);
    assert_eq!(bench.resolve_or_open(&authorization).await, Resolution::Open);
    assert!(!bench.resolver.is_searching(&authorization), "a node that is down gets no further");

    bench.prune_and_cap().await;
    bench.proxy.take_calls();
    assert_eq!(bench.resolve_as(&authorization).await, settled(transaction));
    assert!(log_requests(&bench.proxy.take_calls()) < 50);
    assert!(!bench.resolver.is_searching(&authorization));
}

#[tokio::test]
#[ignore = "needs anvil"]
async fn question_that_the_node_never_answers_does_not_hold_the_search_up_for_good() {
    let mut bench = Bench::start().await;
    let (signed, authorization) = bench.pin(Rail::Permit2).await;
    let other = json!(bench.chain.settle(&bench.sign(Rail::Permit2)).await);
    let transaction = bench.chain.settle(&signed).await;
    bench.pass_blocks(60).await;
    let old_state = bench.old_state().await;
    bench
        .proxy
        .hold(move |call| old_state(call) || asks_for_more_logs_than(50, call) || call.params[0] == other);
    let node = Endpoint::from_url(bench.proxy.url()).unwrap().timeout(Duration::from_secs(1));
    bench.resolver = EvmResolver::new([node.into()]);

    let proof =
        async || Some(bench.resolve_or_open(&authorization).await).filter(|it| *it != Resolution::Open);
    assert_eq!(e2e::process::eventually("a proof", proof).await, settled(transaction));
}

#[tokio::test]
#[ignore = "needs anvil"]
async fn settlement_that_a_reorganisation_moves_into_blocks_already_read_is_found() {
    let bench = Bench::start().await;
    let (signed, authorization) = bench.pin(Rail::Eip3009).await;
    let snapshot: Value = bench.chain.rpc("evm_snapshot", json!([])).await;
    bench.pass_blocks(100).await;
    bench.chain.settle(&signed).await;
    bench.pass_blocks(5).await;
    bench.prune_and_cap().await;
    assert_eq!(bench.try_for(18, &authorization).await, Resolution::Open);

    bench.chain.order("evm_revert", json!([snapshot])).await;
    bench.chain.settle(&bench.sign(Rail::Eip3009)).await;
    let transaction = bench.chain.send(FACILITATOR, signed.settlement()).await;
    bench.pass_blocks(120).await;
    bench.prune_and_cap().await;
    assert_eq!(bench.keep_trying(&authorization).await, settled(transaction));
}
