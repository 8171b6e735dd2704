//! Settlements inside batches and wrappers, and calldata that only looks like one.

use alloy_primitives::{Address, Bytes};
use e2e::chain::{Call, FACILITATOR, MULTICALL3, RELAY, Rail, Signed, Terms, abi};
use serde_json::{Value, json};
use x402_idempotency::{
    Authorization,
    Resolution::{Never, Open},
    Resolver,
};

use super::{Bench, VALIDITY, batch, settled};

impl Bench {
    /// Signs for settlement by `wrapper`, which `upto` must name.
    fn sign_for(&self, rail: Rail, wrapper: Address) -> Signed {
        self.wallet.sign(Terms { facilitator: wrapper, ..Terms::new(rail, VALIDITY) })
    }

    fn refuse_traces(&self) {
        self.proxy.refuse(|call| call.method.starts_with("debug_"));
    }
}

fn relayed(call: Call, decoy: Bytes) -> Call {
    Call::new(RELAY, abi::forwardCall { target: call.to, data: call.data, decoy })
}

#[tokio::test]
#[ignore = "needs anvil"]
async fn batch_that_may_not_fail_settles_each_payment_without_a_trace() {
    let bench = Bench::start().await;
    bench.refuse_traces();
    let strict: [fn([Call; 3]) -> Call; 2] = [
        |calls| batch(calls, false),
        |calls| {
            let calls = calls.map(|call| abi::Call1 { target: call.to, data: call.data }).into();
            Call::new(MULTICALL3, abi::aggregateCall { calls })
        },
    ];
    for wrap in strict {
        let payments = Rail::ALL.map(|rail| bench.sign_for(rail, MULTICALL3));
        let transaction =
            bench.chain.send(FACILITATOR, wrap(payments.each_ref().map(Signed::settlement))).await;
        for signed in &payments {
            assert_eq!(bench.resolve(signed).await, settled(transaction), "{:?}", signed.terms.rail);
        }
    }
}

#[tokio::test]
#[ignore = "needs anvil"]
async fn equal_transfer_elsewhere_in_a_batch_does_not_pay_for_a_nonce() {
    let bench = Bench::start().await;
    for rail in Rail::ALL {
        let [before, pinned, after] = [(); 3].map(|()| bench.sign_for(rail, MULTICALL3));
        let cheaper = bench.wallet.sign(Terms { amount: 1, ..pinned.terms });
        bench
            .chain
            .send(FACILITATOR, batch([&before, &cheaper, &after].map(Signed::settlement), false))
            .await;
        bench.chain.finalize().await;
        assert_eq!(bench.resolve(&pinned).await, Never, "{rail:?}");
    }
}

#[tokio::test]
#[ignore = "needs anvil"]
async fn permit_in_an_unknown_wrapper_takes_a_trace_and_is_open_without_one() {
    let bench = Bench::start().await;
    let mut sent = Vec::new();
    for rail in Rail::ALL {
        let signed = bench.sign_for(rail, RELAY);
        let transaction = bench.chain.send(FACILITATOR, relayed(signed.settlement(), Bytes::new())).await;
        assert_eq!(bench.resolve(&signed).await, settled(transaction), "{rail:?}");
        sent.push((signed, transaction));
    }
    bench.chain.finalize().await;
    bench.refuse_traces();
    for (signed, transaction) in sent {
        let expected = if signed.terms.rail == Rail::Eip3009 { settled(transaction) } else { Open };
        assert_eq!(bench.resolve_or_open(&signed.authorization()).await, expected);
    }
}

#[tokio::test]
#[ignore = "needs anvil"]
async fn calldata_that_was_carried_or_failed_beside_an_equal_transfer_is_no_payment() {
    let bench = Bench::start().await;
    type Forgery = fn(&Signed, &Signed) -> Call;
    let forgeries: [(Address, Forgery); 2] = [
        (RELAY, |pinned, other| relayed(other.settlement(), pinned.settlement().data)),
        (MULTICALL3, |pinned, other| batch([pinned.settlement(), other.settlement()], true)),
    ];
    bench.chain.set_automine(false).await;
    for rail in Rail::ALL {
        for (wrapper, forge) in forgeries {
            let [pinned, other] = [(); 2].map(|()| bench.sign_for(rail, wrapper));
            bench.chain.submit(pinned.payer(), pinned.cancellation()).await;
            let forged = bench.chain.submit(pinned.payer(), forge(&pinned, &other)).await;
            bench.chain.mine(1).await;
            bench.chain.finalize().await;
            let hinted = pinned.authorization().with_transaction(forged.to_string());

            bench.proxy.refuse(|_| false);
            assert_eq!(bench.resolve(&other).await, settled(forged), "{rail:?}");
            assert_eq!(bench.resolve_as(&hinted).await, Never, "{rail:?}");
            bench.refuse_traces();
            let expected = if rail == Rail::Eip3009 { Never } else { Open };
            assert_eq!(bench.resolve_or_open(&hinted).await, expected, "{rail:?}");
        }
    }
}

#[tokio::test]
#[ignore = "needs anvil"]
async fn permit_for_an_unknown_spender_is_not_decided_by_a_transfer() {
    let bench = Bench::start().await;
    let signed = bench.sign(Rail::Permit2);
    bench.chain.settle(&signed).await;
    bench.chain.finalize().await;
    let mut payment = signed.payment();
    payment["payload"]["permit2Authorization"]["spender"] = json!(RELAY);

    let error = bench.resolver.resolve(&Authorization::new(payment, Value::Null).unwrap()).await.unwrap_err();
    assert!(error.to_string().contains("not x402's proxy"), "{error}");
}

#[tokio::test]
#[ignore = "needs anvil"]
async fn payload_with_a_paid_decoy_beside_its_authorization_is_an_error() {
    let bench = Bench::start().await;
    let decoy = bench.sign(Rail::Eip3009);
    bench.chain.settle(&decoy).await;
    let mut payment = bench.sign(Rail::Permit2).payment();
    payment["payload"]["authorization"] = decoy.payment()["payload"]["authorization"].take();

    // It is as good if the payment is refused before any resolver sees it.
    let resolution = match Authorization::new(payment, Value::Null) {
        Ok(authorization) => bench.resolver.resolve(&authorization).await.ok(),
        Err(_) => None,
    };
    assert_eq!(resolution, None);
}
