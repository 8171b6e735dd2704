//! Owners that are killed or paused.

use bytes::Bytes;
use e2e::{chain::Fault, process::eventually, wire};
use http::Response;

use super::{Purchase, SETTLING_LAST, SETUPS, SHORT_LEASE, handler_runs, open};

#[tokio::test]
#[ignore = "needs anvil, Node.js and Redis"]
async fn buyer_is_served_by_another_replica_when_the_seller_is_killed_after_the_money_moved() {
    let market = open().await;
    for setup in SETUPS {
        let (mut first, second) =
            (market.seller(&[setup, &SHORT_LEASE].concat()).await, market.seller(setup).await);
        let purchase = Purchase::new(&market).await;
        market.facilitator.inject(&[Fault::HoldAnswer]).await;
        let attempt = purchase.sign(&first).await.start(&first, &[]);
        market.facilitator.holding().await;
        assert_eq!(purchase.transfers(&market).await.len(), 1);
        first.process.kill();
        attempt.await.unwrap().unwrap_err();
        market.facilitator.release().await;
        let calls = market.facilitator.calls().await;

        let response = purchase.buy(&second).await;
        purchase.assert_paid_once(&market, &response, 1000).await;
        wire::assert_replays(&purchase.buy(&second).await, &response);
        assert_eq!(market.facilitator.calls().await, calls, "{setup:?}: the proof is from the chain");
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
    let market = open().await;
    for setup in SETTLING_LAST {
        let (first, second) =
            (market.seller(&[setup, &SHORT_LEASE].concat()).await, market.seller(setup).await);
        let (purchase, settles) = (Purchase::new(&market).await, market.facilitator.calls().await.settle);
        let attempt = purchase.sign(&first).await.start(&first, &[("x-test-delay-ms", "4000")]);
        eventually("the handler to start", async || (first.handler_runs() == 1).then_some(())).await;
        first.process.signal("STOP");

        let payment = purchase.sign(&second).await;
        let served = payment.send(&second).await;
        first.process.signal("CONT");
        assert_defers_to(&attempt.await.unwrap().unwrap(), &served);

        purchase.assert_paid_once(&market, &served, 1000).await;
        payment.assert_paid_for(&market, &served).await;
        assert_eq!(market.facilitator.calls().await.settle, settles + 1, "{setup:?}");
    }
}

#[tokio::test]
#[ignore = "needs anvil, Node.js and Redis"]
async fn owner_paused_in_settle_does_not_answer_402_when_its_successor_spent_the_nonce() {
    let market = open().await;
    for setup in SETUPS {
        let (first, second) =
            (market.seller(&[setup, &SHORT_LEASE].concat()).await, market.seller(setup).await);
        let purchase = Purchase::new(&market).await;
        market.facilitator.inject(&[Fault::HoldRequest]).await;
        let pinned = purchase.sign(&first).await;
        let attempt = pinned.start(&first, &[]);
        market.facilitator.holding().await;
        first.process.signal("STOP");

        let served = purchase.buy(&second).await;
        market.facilitator.release().await;
        first.process.signal("CONT");
        assert_defers_to(&attempt.await.unwrap().unwrap(), &served);

        purchase.assert_paid_once(&market, &served, 1000).await;
        pinned.assert_paid_for(&market, &served).await;
        assert_eq!(handler_runs([first, second]).await, 1, "{setup:?}");
    }
}
