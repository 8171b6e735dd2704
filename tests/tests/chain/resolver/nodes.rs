//! Nodes that cap, prune, lag, reorganise and fail.

use std::time::{Duration, SystemTime};

use alloy_primitives::U64;
use e2e::chain::{FACILITATOR, Rail, RpcCall, Terms};
use serde_json::{Value, json};
use x402_idempotency::Resolution::{Never, Open};
use x402_idempotency_evm::{EvmResolver, Node};

use super::{Bench, VALIDITY, settled};

pub fn number(quantity: &Value) -> u64 {
    quantity.as_str().unwrap().parse::<U64>().unwrap().to()
}

pub fn asks_for_more_logs_than(cap: u64, call: &RpcCall) -> bool {
    let filter = &call.params[0];
    call.method == "eth_getLogs" && number(&filter["toBlock"]) - number(&filter["fromBlock"]) >= cap
}

pub fn log_requests(calls: &[RpcCall]) -> usize {
    calls.iter().filter(|call| call.method == "eth_getLogs").count()
}

impl Bench {
    pub async fn head(&self) -> Value {
        self.chain.rpc("eth_getBlockByNumber", json!(["latest", false])).await
    }

    /// Picks the calls that a node cannot answer if it keeps only the state of today's latest block.
    pub async fn old_state(&self) -> impl Fn(&RpcCall) -> bool + use<> {
        let head = self.head().await;
        move |call| {
            let block = &call.params[1];
            call.method == "eth_call" && *block != head["number"] && block["blockHash"] != head["hash"]
        }
    }

    /// Mines blocks two seconds apart.
    pub async fn pass_blocks(&self, blocks: u64) {
        self.chain.order("anvil_mine", json!([U64::from(blocks), U64::from(2)])).await;
    }
}

#[tokio::test]
#[ignore = "needs anvil"]
async fn pruned_node_with_a_capped_range_finds_a_settlement_whatever_the_clock_said() {
    let bench = Bench::start().await;
    bench.pass_blocks(100).await;
    let pinned_at = SystemTime::UNIX_EPOCH + Duration::from_secs(number(&bench.head().await["timestamp"]));
    let mut sent = Vec::new();
    for rail in Rail::ALL {
        let signed = bench.sign(rail);
        sent.push((bench.chain.settle(&signed).await, signed));
    }
    bench.pass_blocks(150).await;
    let old_state = bench.old_state().await;
    bench.proxy.refuse(move |call| old_state(call) || asks_for_more_logs_than(10, call));

    let day = Duration::from_secs(86_400);
    for (transaction, signed) in sent {
        let authorization = signed.authorization();
        bench.proxy.take_calls();
        assert_eq!(
            bench.resolve_as(&authorization.clone().with_pinned_at(pinned_at)).await,
            settled(transaction)
        );
        assert!(log_requests(&bench.proxy.take_calls()) <= 10, "a good clock keeps the search short");

        assert_eq!(bench.resolve_as(&authorization).await, settled(transaction));
        for wrong in [pinned_at - day, pinned_at + day] {
            assert_eq!(
                bench.resolve_as(&authorization.clone().with_pinned_at(wrong)).await,
                settled(transaction)
            );
        }
    }
}

#[tokio::test]
#[ignore = "needs anvil"]
async fn log_search_is_bounded_and_state_takes_over_where_it_ends() {
    let mut bench = Bench::start().await;
    bench.resolver = EvmResolver::new([Node::from_url(bench.proxy.url()).unwrap().max_log_range(1)]);
    let signed = bench.sign(Rail::Eip3009);
    let transaction = bench.chain.settle(&signed).await;
    bench.pass_blocks(120).await;

    bench.proxy.refuse(bench.old_state().await);
    assert_eq!(bench.resolve_or_open(&signed.authorization()).await, Open);
    let calls = bench.proxy.take_calls();
    assert_eq!(log_requests(&calls), 100);
    assert!(!calls.iter().any(|call| asks_for_more_logs_than(1, call)));

    bench.proxy.refuse(|_| false);
    assert_eq!(bench.resolve(&signed).await, settled(transaction));
}

#[tokio::test]
#[ignore = "needs anvil"]
async fn pruned_node_proves_expiry_and_eip3009_cancellation_but_not_an_invalidated_permit() {
    let bench = Bench::start().await;
    let [expired, cancelled] = [(); 2].map(|()| Rail::ALL.map(|rail| bench.sign(rail)));
    for signed in &cancelled {
        bench.chain.cancel(signed).await;
    }
    bench.chain.mine_at(cancelled[2].terms.deadline + 1).await;
    bench.chain.finalize().await;
    bench.proxy.refuse(bench.old_state().await);

    for signed in &expired {
        assert_eq!(bench.resolve(signed).await, Never);
    }
    for (signed, expected) in cancelled.iter().zip([Never, Open, Open]) {
        assert_eq!(bench.resolve_or_open(&signed.authorization()).await, expected);
    }
}

#[tokio::test]
#[ignore = "needs anvil"]
async fn lagging_state_beside_an_up_to_date_final_block_is_not_a_no() {
    let bench = Bench::start().await;
    let payments = Rail::ALL.map(|rail| bench.sign(rail));
    let stale = bench.head().await;
    for signed in &payments {
        bench.chain.settle(signed).await;
    }
    bench.chain.mine_at(payments[2].terms.deadline + 1).await;
    bench.chain.finalize().await;

    // One machine behind the balancer is stuck before the settlements, and gets every question about state.
    bench.proxy.rewrite(move |call, result| match call.method.as_str() {
        "eth_getBlockByNumber" if call.params[0] == "latest" => Ok(stale.clone()),
        "eth_call" if call.params[1]["blockHash"] != stale["hash"] => Err("header not found"),
        _ => Ok(result),
    });
    for signed in &payments {
        assert_eq!(bench.resolve_or_open(&signed.authorization()).await, Open, "{:?}", signed.terms.rail);
    }
}

#[tokio::test]
#[ignore = "needs anvil"]
async fn node_on_an_abandoned_fork_does_not_prove_expiry() {
    let bench = Bench::start().await;
    let signed = bench.sign(Rail::Eip3009);
    let snapshot: Value = bench.chain.rpc("evm_snapshot", json!([])).await;
    bench.chain.mine_at(signed.terms.deadline).await;
    bench.chain.mine(5).await;
    let fork = bench.head().await;
    bench.chain.order("evm_revert", json!([snapshot])).await;
    bench.chain.order("evm_setNextBlockTimestamp", json!([signed.terms.deadline - 1])).await;
    bench.chain.settle(&signed).await;
    bench.chain.mine_at(signed.terms.deadline).await;
    bench.chain.finalize().await;

    let unspent = json!(alloy_primitives::B256::ZERO);
    bench.proxy.rewrite(move |call, result| match call.method.as_str() {
        "eth_getBlockByNumber" if call.params[0] == "latest" => Ok(fork.clone()),
        "eth_call" if call.params[1]["blockHash"] == fork["hash"] => Ok(unspent.clone()),
        "eth_call" => Err("header not found"),
        _ => Ok(result),
    });
    assert_eq!(bench.resolve_or_open(&signed.authorization()).await, Open);
}

#[tokio::test]
#[ignore = "needs anvil"]
async fn settlement_that_was_reorganised_away_is_open_though_its_receipt_lingers() {
    let bench = Bench::start().await;
    for rail in Rail::ALL {
        let signed = bench.sign(rail);
        let snapshot: Value = bench.chain.rpc("evm_snapshot", json!([])).await;
        let orphan = bench.chain.settle(&signed).await;
        let receipt: Value = bench.chain.rpc("eth_getTransactionReceipt", json!([orphan])).await;
        let body: Value = bench.chain.rpc("eth_getTransactionByHash", json!([orphan])).await;
        bench.chain.order("evm_revert", json!([snapshot])).await;
        bench.chain.mine(2).await;
        bench.proxy.rewrite(move |call, result| match call.method.as_str() {
            "eth_getTransactionReceipt" if call.params[0] == json!(orphan) => Ok(receipt.clone()),
            "eth_getTransactionByHash" if call.params[0] == json!(orphan) => Ok(body.clone()),
            _ => Ok(result),
        });
        let hinted = signed.authorization().with_transaction(orphan.to_string());
        assert_eq!(bench.resolve_as(&hinted).await, Open, "{rail:?}");

        // Another transaction first, so that the settlement gets a new hash.
        bench.chain.settle(&bench.sign(rail)).await;
        let transaction = bench.chain.send(FACILITATOR, signed.settlement()).await;
        assert_eq!(bench.resolve_as(&hinted).await, settled(transaction), "{rail:?}");
    }
}

#[tokio::test]
#[ignore = "needs anvil"]
async fn node_without_a_final_block_proves_settlements_and_nothing_else() {
    let bench = Bench::start().await;
    let [paid, cancelled, expired] = [(); 3].map(|()| bench.sign(Rail::Eip3009));
    let transaction = bench.chain.settle(&paid).await;
    bench.chain.cancel(&cancelled).await;
    bench.chain.mine_at(expired.terms.deadline).await;
    bench.chain.finalize().await;
    bench.proxy.refuse(|call| call.params[0] == "finalized");

    assert_eq!(bench.resolve(&paid).await, settled(transaction));
    assert_eq!(bench.resolve_or_open(&cancelled.authorization()).await, Open);
    assert_eq!(bench.resolve_or_open(&expired.authorization()).await, Open);
}

/// Spoils each request of a resolution in turn, in each way that a provider does, alone and with all that follow.
#[tokio::test]
#[ignore = "needs anvil"]
async fn no_failed_or_empty_answer_turns_into_a_wrong_one() {
    let bench = Bench::start().await;
    let mut cases = Vec::new();
    for rail in [Rail::Eip3009, Rail::Upto] {
        let [paid, cancelled] = [(); 2].map(|()| bench.sign(rail));
        cases.push((settled(bench.chain.settle(&paid).await), paid));
        bench.chain.cancel(&cancelled).await;
        cases.extend([(Never, cancelled), (Open, bench.wallet.sign(Terms::new(rail, 2 * VALIDITY)))]);
    }
    bench.chain.mine_at(Terms::new(Rail::Upto, VALIDITY).deadline + 1).await;
    bench.chain.finalize().await;

    type Spoiler = fn(Value) -> Result<Value, &'static str>;
    let spoilers: [Spoiler; 3] = [
        |_| Err("internal error"),
        |_| Ok(Value::Null),
        |result| Ok(if result.is_array() { json!([]) } else { json!("0x") }),
    ];
    for (truth, signed) in cases {
        bench.proxy.refuse(|_| false);
        bench.proxy.take_calls();
        assert_eq!(bench.resolve(&signed).await, truth);
        for first in 1..=bench.proxy.take_calls().len() {
            for (spoil, last) in spoilers.into_iter().flat_map(|spoil| [(spoil, first), (spoil, usize::MAX)])
            {
                let mut seen = 0;
                bench.proxy.rewrite(move |_, result| {
                    seen += 1;
                    if (first..=last).contains(&seen) { spoil(result) } else { Ok(result) }
                });
                let resolution = bench.resolve_or_open(&signed.authorization()).await;
                assert!(
                    [&truth, &Open].contains(&&resolution),
                    "{resolution:?} for {truth:?}, from request {first}"
                );
            }
        }
    }
}
