//! Recovery keeps the terms of the first attempt.

use base64::{Engine, engine::general_purpose::STANDARD};
use e2e::{
    chain::{FACILITATOR, Fault},
    wire,
};
use serde_json::Value;

use super::{SETUPS, SHORT_LEASE, Setup, World, assert_unresolved, handler_runs};

const UPTO: Setup = &["--paywall", "r402", "--upto"];

#[tokio::test]
#[ignore = "needs anvil, Node.js and Redis"]
async fn recovered_upto_purchase_is_charged_what_the_handler_chose() {
    let world = World::start().await;
    // The first is recovered from the chain, and the second by presenting the stored request.
    for (fault, presentations) in [(Fault::HoldAnswer, 1), (Fault::HoldRequest, 2)] {
        let (mut first, second) = (world.seller(UPTO, &SHORT_LEASE).await, world.seller(UPTO, &[]).await);
        let (purchase, settles) = (world.purchase().await, world.settle_calls().await);
        world.facilitator.inject(&[fault]).await;
        purchase.sign(&first).await.start(&first, &[("x-test-charge", "400")]);
        world.facilitator.holding().await;
        first.process.kill();

        let response = purchase.buy(&second).await;
        world.facilitator.release().await;
        world.assert_paid_once(&purchase, &response, 400).await;
        let receipt = STANDARD.decode(wire::header(&response, "payment-response")).unwrap();
        assert_eq!(serde_json::from_slice::<Value>(&receipt).unwrap()["amount"], "400");
        assert_eq!(wire::header(&response, "settlement-overrides"), "");
        assert_eq!(wire::header(&response, "cache-control"), "private");
        assert_eq!(world.settle_calls().await, settles + presentations);
        assert_eq!(handler_runs([first, second]).await, 1);
    }
}

#[tokio::test]
#[ignore = "needs anvil, Node.js and Redis"]
async fn after_a_price_change_the_first_payment_is_served_and_the_new_price_conflicts() {
    let world = World::start().await;
    for setup in SETUPS {
        let (old, new) = (world.seller(setup, &[]).await, world.seller(setup, &["--price", "2000"]).await);
        for fault in [Fault::DropRequest, Fault::DropAnswer] {
            let purchase = world.purchase().await;
            let first = purchase.sign(&old).await;
            world.facilitator.inject(&[fault]).await;
            assert_unresolved(&first.send(&old).await);

            // Where the money moved, the sweeper may find out at any moment.
            if matches!(fault, Fault::DropRequest) {
                wire::assert_problem(&purchase.buy(&new).await, 409, "identifier_conflict", "unknown");
            }
            let response = first.send(&new).await;
            let detail =
                wire::assert_problem(&purchase.buy(&new).await, 409, "identifier_conflict", "settled");
            assert!(detail.contains("amount"), "{detail}");
            world.assert_paid_once(&purchase, &response, 1000).await;
        }
        assert_eq!(handler_runs([old, new]).await, 2, "{setup:?}");
    }
}

#[tokio::test]
#[ignore = "needs anvil, Node.js and Redis"]
async fn upto_permit_that_was_settled_for_less_than_the_handler_chose_delivers_nothing() {
    let world = World::start().await;
    let seller = world.seller(UPTO, &[]).await;
    // The second charge is the ceiling, which must not be taken for "not known".
    for charge in ["400", "1000"] {
        let purchase = world.purchase().await;
        let payment = purchase.sign(&seller).await;
        world.facilitator.inject(&[Fault::HoldRequest]).await;
        let attempt = payment.start(&seller, &[("x-test-charge", charge)]);
        world.facilitator.holding().await;
        world.chain.send(FACILITATOR, payment.signed.settlement_of(1)).await;
        world.facilitator.release().await;
        assert_unresolved(&attempt.await.unwrap().unwrap());

        world.chain.finalize().await;
        assert_unresolved(&purchase.buy(&seller).await);
        assert_eq!(world.transfers(&purchase).await.len(), 1);
    }
}
