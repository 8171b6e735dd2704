//! What the resolver keeps between calls saves requests, and never makes a proof.

use e2e::chain::{Chain, Rail, RpcCall, Terms};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use x402_idempotency::Resolution::{Never, Open};
use x402_idempotency_evm::{EvmResolver, Node};

use super::{Bench, VALIDITY, settled};

/// How often the chain id and the final block were asked for.
fn shared_questions(calls: &[RpcCall]) -> (usize, usize) {
    let count = |is_counted: fn(&&RpcCall) -> bool| calls.iter().filter(is_counted).count();
    (count(|call| call.method == "eth_chainId"), count(|call| call.params[0] == "finalized"))
}

#[tokio::test]
#[ignore = "needs anvil"]
async fn sweep_asks_for_the_chain_id_and_the_final_block_once() {
    let bench = Bench::start().await;
    let mut cases = Vec::new();
    for rail in Rail::ALL {
        let [paid, cancelled] = [(); 2].map(|()| bench.sign(rail));
        bench.chain.cancel(&cancelled).await;
        cases.extend([(settled(bench.chain.settle(&paid).await), paid), (Never, cancelled)]);
        let not_final = bench.wallet.sign(Terms::new(rail, 2 * VALIDITY));
        cases.extend([(Never, bench.sign(rail)), (Open, not_final)]);
    }
    let expiry = Terms::new(Rail::Upto, VALIDITY).deadline + 1;
    bench.chain.mine_at(expiry).await;
    bench.chain.finalize().await;
    bench.chain.mine_at(expiry + VALIDITY).await;

    let bench = &bench;
    let check = |(truth, signed)| async move { assert_eq!(bench.resolve(&signed).await, truth) };
    stream::iter(cases).for_each_concurrent(4, check).await;
    assert_eq!(shared_questions(&bench.proxy.take_calls()), (1, 1));
}

#[tokio::test]
#[ignore = "needs anvil"]
async fn expired_purchases_share_one_final_block_while_the_chain_grows() {
    let bench = Bench::start().await;
    let expired = Rail::ALL.map(|rail| bench.sign(rail));
    bench.chain.mine_at(expired[2].terms.deadline + 1).await;
    bench.chain.finalize().await;
    for signed in &expired {
        assert_eq!(bench.resolve(signed).await, Never);
        bench.chain.mine(3).await;
    }
    assert_eq!(shared_questions(&bench.proxy.take_calls()), (1, 1));
}

#[tokio::test]
#[ignore = "needs anvil"]
async fn url_that_comes_to_point_at_another_chain_proves_nothing_there() {
    let (mut bench, other) = (Bench::start().await, Chain::start_with_id(137).await);
    let [paid, open, expired] = [(); 3].map(|()| bench.sign(Rail::Eip3009));
    let later = bench.wallet.sign(Terms::new(Rail::Eip3009, 2 * VALIDITY));
    bench.chain.settle(&paid).await;
    bench.chain.settle(&later).await;
    // On the other chain the payer cancels one nonce, pays under another, and leaves a third to expire.
    let twin = bench.wallet.on_chain(137);
    other.fund(twin.address()).await;
    other.cancel(&twin.sign(later.terms)).await;
    other.settle(&twin.sign(open.terms)).await;
    for (chain, blocks) in [(&bench.chain, 40), (&other, 80)] {
        chain.mine_at(expired.terms.deadline).await;
        chain.mine(blocks).await;
    }

    for signed in [&paid, &later, &open] {
        for has_final_block in [false, true] {
            bench.resolver = EvmResolver::from_url(bench.proxy.url()).unwrap();
            bench.proxy.point_at(&bench.chain);
            bench.resolve(if has_final_block { &expired } else { &paid }).await;
            bench.proxy.point_at(&other);
            // A node reports a block that it does not have as an error.
            bench.proxy.rewrite(|_, result| if result.is_null() { Err("not found") } else { Ok(result) });
            assert_eq!(bench.resolve_or_open(&signed.authorization()).await, Open, "{:?}", signed.terms);
        }
    }
}

#[tokio::test]
#[ignore = "needs anvil"]
async fn spend_that_was_found_and_then_reorganised_away_proves_nothing() {
    let mut bench = Bench::start().await;
    bench.resolver = EvmResolver::new([Node::from_url(bench.proxy.url()).unwrap().confirmations(3)]);
    for rail in Rail::ALL {
        for is_paid_in_the_end in [false, true] {
            let signed = bench.sign(rail);
            let spend = async |pays| match pays {
                true => settled(bench.chain.settle(&signed).await),
                false => {
                    bench.chain.cancel(&signed).await;
                    Never
                }
            };
            let snapshot: Value = bench.chain.rpc("evm_snapshot", json!([])).await;
            spend(!is_paid_in_the_end).await;
            assert_eq!(bench.resolve(&signed).await, Open);

            bench.chain.order("evm_revert", json!([snapshot])).await;
            bench.chain.finalize().await;
            assert_eq!(bench.resolve(&signed).await, Open);
            let truth = spend(is_paid_in_the_end).await;
            bench.chain.finalize().await;
            // The first call may only end the round that the reorganisation spoilt.
            assert!([&Open, &truth].contains(&&bench.resolve(&signed).await), "{rail:?}");
            assert_eq!(bench.resolve(&signed).await, truth, "{rail:?}");
        }
    }
}
