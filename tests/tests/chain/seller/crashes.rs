//! Owners that are killed or paused.

use bytes::Bytes;
use e2e::{chain::Fault, process::eventually, wire};
use http::Response;

use super::{SETTLING_LAST, SETUPS, SHORT_LEASE, World, handler_runs};

#[tokio::test]
#[ignore = "needs anvil, Node.js and Redis"]
async fn buyer_is_served_by_another_replica_when_the_seller_is_killed_after_the_money_moved() {
    let world = World::start().await;
    for setup in SETUPS {
        let (mut first, second) = (world.seller(setup, &SHORT_LEASE).await, world.seller(setup, &[]).await);
        let purchase = world.purchase().await;
        world.facilitator.inject(&[Fault::HoldAnswer]).await;
        let attempt = purchase.sign(&first).await.start(&first, &[]);
        world.facilitator.holding().await;
        assert_eq!(world.transfers(&purchase).await.len(), 1);
        first.process.kill();
        attempt.await.unwrap().unwrap_err();
        world.facilitator.release().await;
        let calls = world.facilitator.calls().await;

        let response = purchase.buy(&second).await;
        world.assert_paid_once(&purchase, &response, 1000).await;
        wire::assert_replays(&purchase.buy(&second).await, &response);
        assert_eq!(world.facilitator.calls().await, calls, "{setup:?}: the proof is from the chain");
        assert_eq!(handler_runs([first, second]).await, 1, "{setup:?}");
    }
}

/// An owner that lost its lease may pass on its successor's response, or send the buyer back for it.
#[track_caller]
fn assert_defers_to(late: &Response<Bytes>, served: &Response<Bytes>) {
    if late.status() == 503 {
        assert_ne!(wire::json(late)["payment"], "none", "{late:?}");
    } else {
        wire::assert_replays(late, served);
    }
}

#[tokio::test]
#[ignore = "needs anvil, Node.js and Redis"]
async fn owner_paused_in_the_handler_past_its_lease_neither_settles_nor_answers_402() {
    let world = World::start().await;
    for setup in SETTLING_LAST {
        let (first, second) = (world.seller(setup, &SHORT_LEASE).await, world.seller(setup, &[]).await);
        let (purchase, settles) = (world.purchase().await, world.settle_calls().await);
        let attempt = purchase.sign(&first).await.start(&first, &[("x-test-delay-ms", "4000")]);
        eventually("the handler to start", async || (first.handler_runs() == 1).then_some(())).await;
        first.process.signal("STOP");

        let payment = purchase.sign(&second).await;
        let served = payment.send(&second).await;
        first.process.signal("CONT");
        assert_defers_to(&attempt.await.unwrap().unwrap(), &served);

        world.assert_paid_once(&purchase, &served, 1000).await;
        world.assert_paid_by(&served, &payment).await;
        assert_eq!(world.settle_calls().await, settles + 1, "{setup:?}");
    }
}

#[tokio::test]
#[ignore = "needs anvil, Node.js and Redis"]
async fn owner_paused_in_settle_does_not_answer_402_when_its_successor_spent_the_nonce() {
    let world = World::start().await;
    for setup in SETUPS {
        let (first, second) = (world.seller(setup, &SHORT_LEASE).await, world.seller(setup, &[]).await);
        let purchase = world.purchase().await;
        world.facilitator.inject(&[Fault::HoldRequest]).await;
        let pinned = purchase.sign(&first).await;
        let attempt = pinned.start(&first, &[]);
        world.facilitator.holding().await;
        first.process.signal("STOP");

        let served = purchase.buy(&second).await;
        world.facilitator.release().await;
        first.process.signal("CONT");
        assert_defers_to(&attempt.await.unwrap().unwrap(), &served);

        world.assert_paid_once(&purchase, &served, 1000).await;
        world.assert_paid_by(&served, &pinned).await;
        assert_eq!(handler_runs([first, second]).await, 1, "{setup:?}");
    }
}
