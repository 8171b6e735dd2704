//! Settlements that are pending, lost, expired or cancelled.

use std::time::Duration;

use e2e::{
    chain::Fault,
    market::{Evm, Market},
    process::eventually,
    seller::Seller,
    wire,
};

use super::{Payment, Purchase, SETUPS, Setup, assert_unresolved, handler_runs, open};

#[tokio::test]
#[ignore = "needs anvil, Node.js and Redis"]
async fn settlement_that_was_pending_and_then_mined_is_delivered() {
    let market = open().await;
    market.facilitator.set_receipt_timeout(Duration::from_millis(200)).await;
    for setup in SETUPS {
        let (seller, purchase) = (market.seller(setup).await, Purchase::new(&market).await);
        market.chain.set_automine(false).await;
        assert_unresolved(&purchase.buy(&seller).await);
        assert_unresolved(&purchase.buy(&seller).await);
        assert_eq!(purchase.transfers(&market).await, []);

        market.chain.mine(1).await;
        market.chain.set_automine(true).await;
        let settles = market.facilitator.calls().await.settle;
        purchase.assert_paid_once(&market, &purchase.buy(&seller).await, 1000).await;
        assert_eq!(
            market.facilitator.calls().await.settle,
            settles,
            "{setup:?}: the proof is from the chain"
        );
        assert_eq!(handler_runs([seller]).await, 1, "{setup:?}");
    }
}

#[tokio::test]
#[ignore = "needs anvil, Node.js and Redis"]
async fn settlement_that_never_arrived_is_paid_by_the_pinned_authorization() {
    let market = open().await;
    for setup in SETUPS {
        let (seller, purchase) = (market.seller(setup).await, Purchase::new(&market).await);
        let pinned = purchase.sign(&seller).await;
        lose_settle_request(&market, &seller, &pinned).await;

        let response = purchase.buy(&seller).await;
        purchase.assert_paid_once(&market, &response, 1000).await;
        pinned.assert_paid_for(&market, &response).await;
        assert_eq!(handler_runs([seller]).await, 1, "{setup:?}");
    }
}

#[tokio::test]
#[ignore = "needs anvil, Node.js and Redis"]
async fn expired_authorization_delivers_nothing_and_the_buyer_can_pay_anew() {
    let market = open().await;
    for (index, setup) in (1..).zip(SETUPS) {
        let (seller, purchase) = (market.seller(setup).await, Purchase::new(&market).await);
        // Each round moves the chain's clock on.
        let pinned = purchase.sign_for(&seller, index * 200).await;
        lose_settle_request(&market, &seller, &pinned).await;
        market.chain.mine_at(pinned.signed.terms.deadline).await;
        assert_only_a_new_payment_delivers(&market, setup, seller, &purchase, &pinned).await;
    }
}

#[tokio::test]
#[ignore = "needs anvil, Node.js and Redis"]
async fn cancelled_authorization_delivers_nothing_and_the_buyer_can_pay_anew() {
    let market = open().await;
    for setup in SETUPS {
        let (seller, purchase) = (market.seller(setup).await, Purchase::new(&market).await);
        let pinned = purchase.sign(&seller).await;
        lose_settle_request(&market, &seller, &pinned).await;
        market.chain.cancel(&pinned.signed).await;
        assert_only_a_new_payment_delivers(&market, setup, seller, &purchase, &pinned).await;
    }
}

#[tokio::test]
#[ignore = "needs anvil, Node.js and Redis"]
async fn sweeper_finds_the_payment_of_a_buyer_that_does_not_retry() {
    let market = open().await;
    let (seller, purchase) = (market.seller(&["--plain"]).await, Purchase::new(&market).await);
    market.facilitator.inject(&[Fault::DropAnswer]).await;
    assert_unresolved(&purchase.buy(&seller).await);

    let lookup = wire::get("/outcome", &[("payment-identifier", &purchase.identifier)]);
    let outcome = eventually("the sweeper", async || {
        let outcome = wire::json(&seller.buyer().send(lookup.clone(), None).await.unwrap());
        (outcome["outcome"] == "settled").then_some(outcome)
    });
    let (outcome, transfers) = (outcome.await, purchase.transfers(&market).await);
    assert_eq!((transfers.len(), market.facilitator.calls().await.settle), (1, 1));
    assert_eq!(outcome["receipt"]["transaction"], transfers[0].transaction);
}

async fn lose_settle_request(market: &Market<Evm>, seller: &Seller, payment: &Payment) {
    market.facilitator.inject(&[Fault::DropRequest]).await;
    assert_unresolved(&payment.send(seller).await);
    assert_eq!(market.chain.transfers(payment.signed.payer()).await, []);
}

/// `dead` can no longer settle, by a block that is not final yet.
async fn assert_only_a_new_payment_delivers(
    market: &Market<Evm>,
    setup: Setup,
    seller: Seller,
    purchase: &Purchase,
    dead: &Payment,
) {
    assert_unresolved(&dead.send(&seller).await);
    assert_unresolved(&purchase.buy(&seller).await);

    market.chain.finalize().await;
    assert_eq!(dead.send(&seller).await.status(), 402, "{setup:?}");
    assert_eq!(purchase.transfers(market).await, []);

    let payment = purchase.sign(&seller).await;
    let response = payment.send(&seller).await;
    wire::assert_served(&response, "MISS");
    purchase.assert_paid_once(market, &response, 1000).await;
    payment.assert_paid_for(market, &response).await;
    // Where the handler comes first, it also ran for the answer that was staged and never shown.
    let unpaid_runs = usize::from(!setup.contains(&"--settle-first"));
    assert_eq!(handler_runs([seller]).await, 1 + unpaid_runs, "{setup:?}");
}
