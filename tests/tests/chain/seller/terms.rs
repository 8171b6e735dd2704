//! Recovery keeps the terms of the first attempt.

use base64::{Engine, engine::general_purpose::STANDARD};
use e2e::{
    chain::{FACILITATOR, Fault},
    wire,
};
use serde_json::Value;

use super::{Purchase, SETUPS, SHORT_LEASE, Setup, assert_unresolved, handler_runs, open};

const UPTO: Setup = &["--paywall", "r402", "--upto"];

#[tokio::test]
#[ignore = "needs anvil, Node.js and Redis"]
async fn recovered_upto_purchase_is_charged_what_the_handler_chose() {
    let market = open().await;
    // The first is recovered from the chain, and the second by presenting the stored request.
    for (fault, presentations) in [(Fault::HoldAnswer, 1), (Fault::HoldRequest, 2)] {
        let (mut first, second) =
            (market.seller(&[UPTO, &SHORT_LEASE].concat()).await, market.seller(UPTO).await);
        let (purchase, settles) = (Purchase::new(&market).await, market.facilitator.calls().await.settle);
        market.facilitator.inject(&[fault]).await;
        purchase.sign(&first).await.start(&first, &[("x-test-charge", "400")]);
        market.facilitator.holding().await;
        first.process.kill();

        let response = purchase.buy(&second).await;
        market.facilitator.release().await;
        purchase.assert_paid_once(&market, &response, 400).await;
        let receipt = STANDARD.decode(wire::header(&response, "payment-response")).unwrap();
        assert_eq!(serde_json::from_slice::<Value>(&receipt).unwrap()["amount"], "400");
        assert_eq!(wire::header(&response, "settlement-overrides"), "");
        assert_eq!(wire::header(&response, "cache-control"), "private");
        assert_eq!(market.facilitator.calls().await.settle, settles + presentations);
        assert_eq!(handler_runs([first, second]).await, 1);
    }
}

#[tokio::test]
#[ignore = "needs anvil, Node.js and Redis"]
async fn after_a_price_change_the_first_payment_is_served_and_the_new_price_conflicts() {
    let market = open().await;
    for setup in SETUPS {
        let (old, new) =
            (market.seller(setup).await, market.seller(&[setup, &["--price", "2000"]].concat()).await);
        for fault in [Fault::DropRequest, Fault::DropAnswer] {
            let purchase = Purchase::new(&market).await;
            let first = purchase.sign(&old).await;
            market.facilitator.inject(&[fault]).await;
            assert_unresolved(&first.send(&old).await);

            // Where the money moved, the sweeper may find out at any moment.
            if matches!(fault, Fault::DropRequest) {
                wire::assert_problem(&purchase.buy(&new).await, 409, "identifier_conflict", "unknown");
            }
            let response = first.send(&new).await;
            let detail =
                wire::assert_problem(&purchase.buy(&new).await, 409, "identifier_conflict", "settled");
            assert!(detail.contains("amount"), "{detail}");
            purchase.assert_paid_once(&market, &response, 1000).await;
        }
        assert_eq!(handler_runs([old, new]).await, 2, "{setup:?}");
    }
}

#[tokio::test]
#[ignore = "needs anvil, Node.js and Redis"]
async fn upto_permit_that_was_settled_for_less_than_the_handler_chose_delivers_nothing() {
    let market = open().await;
    let seller = market.seller(UPTO).await;
    // The second charge is the ceiling, which must not be taken for "not known".
    for charge in ["400", "1000"] {
        let purchase = Purchase::new(&market).await;
        let payment = purchase.sign(&seller).await;
        market.facilitator.inject(&[Fault::HoldRequest]).await;
        let attempt = payment.start(&seller, &[("x-test-charge", charge)]);
        market.facilitator.holding().await;
        market.chain.send(FACILITATOR, payment.signed.settlement_of(1)).await;
        market.facilitator.release().await;
        assert_unresolved(&attempt.await.unwrap().unwrap());

        market.chain.finalize().await;
        assert_unresolved(&purchase.buy(&seller).await);
        assert_eq!(purchase.transfers(&market).await.len(), 1);
    }
}
