//! What a healthy node proves, on every rail.

use alloy_primitives::{Address, B256, U256};
use e2e::chain::{Call, FACILITATOR, Rail, SELLER, TOKEN, Terms, abi};
use serde_json::{Value, json};
use x402_idempotency::{
    Authorization,
    Resolution::{Never, Open},
    Resolver,
};
use x402_idempotency_evm::{EvmResolver, Node};

use super::{Bench, VALIDITY, settled};

#[tokio::test]
#[ignore = "needs anvil"]
async fn settlement_is_found_among_equal_transfers_without_a_hint() {
    let bench = Bench::start().await;
    for rail in Rail::ALL {
        let (signed, unsent) = (bench.sign(rail), bench.sign(rail));
        bench.chain.settle(&bench.sign(rail)).await;
        let transaction = bench.chain.settle(&signed).await;
        bench.chain.settle(&bench.sign(rail)).await;

        assert_eq!(bench.resolve(&signed).await, settled(transaction), "{rail:?}");
        assert_eq!(bench.resolve(&unsent).await, Open, "{rail:?}");
    }
}

#[tokio::test]
#[ignore = "needs anvil"]
async fn true_hint_spares_the_search_and_a_false_one_proves_nothing() {
    let bench = Bench::start().await;
    for rail in Rail::ALL {
        let (signed, unsent) = (bench.sign(rail), bench.sign(rail));
        let another = bench.chain.settle(&bench.sign(rail)).await;
        let transaction = bench.chain.settle(&signed).await;
        let reverted = bench.chain.submit(FACILITATOR, signed.settlement()).await;
        assert!(!bench.chain.succeeded(reverted).await);

        bench.proxy.take_calls();
        let hinted = signed.authorization().with_transaction(transaction.to_string());
        assert_eq!(bench.resolve_as(&hinted).await, settled(transaction));
        assert!(bench.proxy.take_calls().len() <= 5);

        for hint in [another.to_string(), reverted.to_string(), B256::ZERO.to_string(), "pending".into()] {
            let resolution = bench.resolve_as(&signed.authorization().with_transaction(&hint)).await;
            assert_eq!(resolution, settled(transaction), "{rail:?} {hint}");
            assert_eq!(bench.resolve_as(&unsent.authorization().with_transaction(&hint)).await, Open);
        }
    }
}

#[tokio::test]
#[ignore = "needs anvil"]
async fn settlement_waits_for_its_confirmations() {
    let mut bench = Bench::start().await;
    bench.resolver = EvmResolver::new([Node::from_url(bench.chain.url()).unwrap().confirmations(3)]);
    for rail in Rail::ALL {
        let signed = bench.sign(rail);
        let transaction = bench.chain.settle(&signed).await;
        for expected in [Open, Open, settled(transaction)] {
            assert_eq!(bench.resolve(&signed).await, expected, "{rail:?}");
            bench.chain.mine(1).await;
        }
    }
}

#[tokio::test]
#[ignore = "needs anvil"]
async fn unspent_authorization_is_dead_only_once_a_final_block_is_too_late_for_it() {
    let bench = Bench::start().await;
    for (index, rail) in (1..).zip(Rail::ALL) {
        let signed = bench.wallet.sign(Terms::new(rail, index * VALIDITY));
        let last_valid = signed.terms.deadline - u64::from(rail == Rail::Eip3009);
        bench.chain.mine_at(last_valid).await;
        bench.chain.mine_at(last_valid + 1).await;
        assert_eq!(bench.resolve(&signed).await, Open, "{rail:?}: nothing is final");

        let finalized = async || {
            let block: Value = bench.chain.rpc("eth_getBlockByNumber", json!(["finalized", false])).await;
            block["timestamp"].as_str().unwrap().parse::<U256>().unwrap().to::<u64>()
        };
        while finalized().await < last_valid {
            bench.chain.mine(1).await;
        }
        assert_eq!(bench.resolve(&signed).await, Open, "{rail:?}: the final block is still in time");
        bench.chain.mine(1).await;
        assert_eq!(bench.resolve(&signed).await, Never, "{rail:?}");
    }
}

#[tokio::test]
#[ignore = "needs anvil"]
async fn settlement_in_the_last_valid_second_stays_settled_after_expiry() {
    let bench = Bench::start().await;
    for (index, rail) in (1..).zip(Rail::ALL) {
        let signed = bench.wallet.sign(Terms::new(rail, index * VALIDITY));
        let last_valid = signed.terms.deadline - u64::from(rail == Rail::Eip3009);
        bench.chain.order("evm_setNextBlockTimestamp", json!([last_valid])).await;
        let transaction = bench.chain.settle(&signed).await;
        bench.chain.mine_at(last_valid + 100).await;
        bench.chain.finalize().await;
        assert_eq!(bench.resolve(&signed).await, settled(transaction), "{rail:?}");
    }
}

#[tokio::test]
#[ignore = "needs anvil"]
async fn expiry_by_the_wall_clock_proves_nothing() {
    let bench = Bench::start().await;
    let head: Value = bench.chain.rpc("eth_getBlockByNumber", json!(["latest", false])).await;
    let halted_at: u64 = head["timestamp"].as_str().unwrap().parse::<U256>().unwrap().to();
    // The chain seems to have halted a day ago.
    bench.proxy.rewrite(move |call, mut result| {
        if call.method == "eth_getBlockByNumber" {
            result["timestamp"] = json!(U256::from(halted_at - 86_400));
        }
        Ok(result)
    });
    bench.chain.finalize().await;
    for rail in Rail::ALL {
        let signed = bench.wallet.sign(Terms { deadline: halted_at - 3600, ..Terms::new(rail, 0) });
        assert_eq!(bench.resolve(&signed).await, Open, "{rail:?}");
    }
}

#[tokio::test]
#[ignore = "needs anvil"]
async fn cancellation_is_no_payment_and_counts_once_final() {
    let bench = Bench::start().await;
    for rail in Rail::ALL {
        let signed = bench.sign(rail);
        let cancellation = bench.chain.cancel(&signed).await;
        bench.chain.settle(&bench.sign(rail)).await;
        let hinted = signed.authorization().with_transaction(cancellation.to_string());
        for expected in [Open, Never] {
            assert_eq!(bench.resolve(&signed).await, expected, "{rail:?}");
            assert_eq!(bench.resolve_as(&hinted).await, expected, "{rail:?}");
            bench.chain.finalize().await;
        }
    }
}

#[tokio::test]
#[ignore = "needs anvil"]
async fn permit_that_is_invalidated_after_it_paid_stays_settled() {
    let bench = Bench::start().await;
    let (later, same_block) = (bench.sign(Rail::Permit2), bench.sign(Rail::Upto));
    let first = bench.chain.settle(&later).await;
    bench.chain.cancel(&later).await;
    bench.chain.set_automine(false).await;
    let second = bench.chain.submit(FACILITATOR, same_block.settlement()).await;
    bench.chain.submit(same_block.payer(), same_block.cancellation()).await;
    bench.chain.mine(1).await;
    bench.chain.finalize().await;

    assert_eq!(bench.resolve(&later).await, settled(first));
    assert_eq!(bench.resolve(&same_block).await, settled(second));
}

#[tokio::test]
#[ignore = "needs anvil"]
async fn nonce_signed_again_for_another_transfer_is_no_payment() {
    let bench = Bench::start().await;
    let changes: [fn(Terms) -> Terms; 2] =
        [|terms| Terms { amount: 1, ..terms }, |terms| Terms { recipient: Address::repeat_byte(9), ..terms }];
    for (rail, change) in Rail::ALL.into_iter().flat_map(|rail| changes.map(|change| (rail, change))) {
        let signed = bench.sign(rail);
        bench.chain.settle(&bench.wallet.sign(change(signed.terms))).await;
        assert_eq!(bench.resolve(&signed).await, Open, "{rail:?}");
        bench.chain.finalize().await;
        assert_eq!(bench.resolve(&signed).await, Never, "{rail:?}");
    }
}

#[tokio::test]
#[ignore = "needs anvil"]
async fn equal_transfer_outside_the_pinned_validity_is_no_payment() {
    let bench = Bench::start().await;
    for (index, rail) in (1..).zip(Rail::ALL) {
        let [late, early] = [(); 2].map(|()| Terms::new(rail, index * VALIDITY));
        bench.chain.settle(&bench.wallet.sign(early)).await;
        let first_invalid = late.deadline + u64::from(rail != Rail::Eip3009);
        bench.chain.order("evm_setNextBlockTimestamp", json!([first_invalid])).await;
        bench.chain.settle(&bench.wallet.sign(Terms { deadline: late.deadline + 100, ..late })).await;
        bench.chain.finalize().await;

        let early = Terms { valid_after: early.deadline - 10, ..early };
        assert_eq!(bench.resolve(&bench.wallet.sign(late)).await, Never, "{rail:?}");
        assert_eq!(bench.resolve(&bench.wallet.sign(early)).await, Never, "{rail:?}");
    }
}

#[tokio::test]
#[ignore = "needs anvil"]
async fn upto_is_settled_at_any_amount_unless_it_is_below_a_known_charge() {
    let bench = Bench::start().await;
    for amount in [399, 400, 1000] {
        let signed = bench.sign(Rail::Upto);
        let transaction = bench.chain.send(FACILITATOR, signed.settlement_of(amount)).await;
        bench.chain.finalize().await;
        assert_eq!(bench.resolve(&signed).await, settled(transaction));

        let charged = bench.resolver.resolve(&signed.authorization().with_charge("400")).await;
        if amount < 400 {
            assert!(
                charged.unwrap_err().to_string().contains("for 399, which is less than the charge of 400")
            );
        } else {
            assert_eq!(charged.unwrap(), settled(transaction));
        }
    }
}

#[tokio::test]
#[ignore = "needs anvil"]
async fn upto_that_the_payer_settled_for_itself_is_no_payment() {
    let bench = Bench::start().await;
    let signed = bench.sign(Rail::Upto);
    let own = bench.wallet.sign(Terms { facilitator: signed.payer(), ..signed.terms });
    bench.chain.send(signed.payer(), own.settlement_of(1)).await;
    bench.chain.finalize().await;
    assert_eq!(bench.resolve(&signed).await, Never);
}

#[tokio::test]
#[ignore = "needs anvil"]
async fn settlement_with_an_approval_or_a_calldata_suffix_is_found() {
    let bench = Bench::start().await;
    for rail in [Rail::Permit2, Rail::Upto] {
        let signed = bench.sign(rail);
        let mut call = signed.settlement_with_approval();
        call.data = [&call.data[..], b"builder code"].concat().into();
        let transaction = bench.chain.send(FACILITATOR, call).await;
        assert_eq!(bench.resolve(&signed).await, settled(transaction), "{rail:?}");
    }
}

#[tokio::test]
#[ignore = "needs anvil"]
async fn plain_transfer_of_the_same_amount_is_no_payment() {
    let bench = Bench::start().await;
    bench.chain.set_automine(false).await;
    for rail in Rail::ALL {
        let signed = bench.sign(rail);
        let gift = Call::new(TOKEN, abi::transferCall { to: SELLER, value: U256::from(1000) });
        bench.chain.submit(signed.payer(), signed.cancellation()).await;
        let gift = bench.chain.submit(signed.payer(), gift).await;
        bench.chain.mine(1).await;
        bench.chain.finalize().await;
        assert_eq!(bench.resolve_as(&signed.authorization().with_transaction(gift.to_string())).await, Never);
    }
}

#[tokio::test]
#[ignore = "needs anvil"]
async fn settled_authorization_for_other_terms_than_the_required_ones_is_an_error() {
    let bench = Bench::start().await;
    for rail in Rail::ALL {
        let signed = bench.sign(rail);
        bench.chain.settle(&signed).await;
        for (field, value) in [("amount", json!("1001")), ("payTo", json!(Address::repeat_byte(9)))] {
            let mut required = signed.payment()["accepted"].take();
            required[field] = value;
            let authorization = Authorization::new(signed.payment(), required).unwrap();
            let error = bench.resolver.resolve(&authorization).await.unwrap_err();
            assert!(error.to_string().contains("not what was required"), "{rail:?} {field}: {error}");
        }
    }
}

#[tokio::test]
#[ignore = "needs anvil"]
async fn v1_payment_is_resolved_under_its_requirements() {
    let bench = Bench::start().await;
    let signed = bench.sign(Rail::Eip3009);
    let transaction = bench.chain.settle(&signed).await;
    let payment = json!({ "x402Version": 1, "scheme": "exact", "network": "base-sepolia", "payload": signed.payment()["payload"] });
    let required = json!({ "scheme": "exact", "network": "base-sepolia", "asset": TOKEN, "payTo": SELLER, "maxAmountRequired": "1000" });
    assert_eq!(bench.resolve_as(&Authorization::new(payment, required).unwrap()).await, settled(transaction));
}
