//! Settlements that are pending, lost, expired or cancelled.

use std::time::Duration;

use e2e::{chain::Fault, process::eventually, seller::Seller, wire};

use super::{Payment, Purchase, SETUPS, Setup, World, assert_unresolved, handler_runs};

#[tokio::test]
#[ignore = "needs anvil, Node.js and Redis"]
async fn settlement_that_was_pending_and_then_mined_is_delivered() {
    let world = World::start().await;
    world.facilitator.set_receipt_timeout(Duration::from_millis(200)).await;
    for setup in SETUPS {
        let (seller, purchase) = (world.seller(setup, &[]).await, world.purchase().await);
        world.chain.set_automine(false).await;
        assert_unresolved(&purchase.buy(&seller).await);
        assert_unresolved(&purchase.buy(&seller).await);
        assert_eq!(world.transfers(&purchase).await, []);

        world.chain.mine(1).await;
        world.chain.set_automine(true).await;
        let settles = world.settle_calls().await;
        world.assert_paid_once(&purchase, &purchase.buy(&seller).await, 1000).await;
        assert_eq!(world.settle_calls().await, settles, "{setup:?}: the proof is from the chain");
        assert_eq!(handler_runs([seller]).await, 1, "{setup:?}");
    }
}

#[tokio::test]
#[ignore = "needs anvil, Node.js and Redis"]
async fn settlement_that_never_arrived_is_paid_by_the_pinned_authorization() {
    let world = World::start().await;
    for setup in SETUPS {
        let (seller, purchase) = (world.seller(setup, &[]).await, world.purchase().await);
        let pinned = purchase.sign(&seller).await;
        lose_settle_request(&world, &seller, &pinned).await;

        let response = purchase.buy(&seller).await;
        world.assert_paid_once(&purchase, &response, 1000).await;
        world.assert_paid_by(&response, &pinned).await;
        assert_eq!(handler_runs([seller]).await, 1, "{setup:?}");
    }
}

#[tokio::test]
#[ignore = "needs anvil, Node.js and Redis"]
async fn expired_authorization_delivers_nothing_and_the_buyer_can_pay_anew() {
    let world = World::start().await;
    for (index, setup) in (1..).zip(SETUPS) {
        let (seller, purchase) = (world.seller(setup, &[]).await, world.purchase().await);
        // Each round moves the chain's clock on.
        let pinned = purchase.sign_for(&seller, index * 200).await;
        lose_settle_request(&world, &seller, &pinned).await;
        world.chain.mine_at(pinned.signed.terms.deadline).await;
        assert_only_a_new_payment_delivers(&world, setup, seller, &purchase, &pinned).await;
    }
}

#[tokio::test]
#[ignore = "needs anvil, Node.js and Redis"]
async fn cancelled_authorization_delivers_nothing_and_the_buyer_can_pay_anew() {
    let world = World::start().await;
    for setup in SETUPS {
        let (seller, purchase) = (world.seller(setup, &[]).await, world.purchase().await);
        let pinned = purchase.sign(&seller).await;
        lose_settle_request(&world, &seller, &pinned).await;
        world.chain.cancel(&pinned.signed).await;
        assert_only_a_new_payment_delivers(&world, setup, seller, &purchase, &pinned).await;
    }
}

#[tokio::test]
#[ignore = "needs anvil, Node.js and Redis"]
async fn sweeper_finds_the_payment_of_a_buyer_that_does_not_retry() {
    let world = World::start().await;
    let (seller, purchase) = (world.seller(&["--plain"], &[]).await, world.purchase().await);
    world.facilitator.inject(&[Fault::DropAnswer]).await;
    assert_unresolved(&purchase.buy(&seller).await);

    let lookup = wire::get("/outcome", &[("payment-identifier", &purchase.identifier)]);
    let outcome = eventually("the sweeper", async || {
        let outcome = wire::json(&seller.buyer().send(lookup.clone(), None).await.unwrap());
        (outcome["outcome"] == "settled").then_some(outcome)
    });
    let (outcome, transfers) = (outcome.await, world.transfers(&purchase).await);
    assert_eq!((transfers.len(), world.settle_calls().await), (1, 1));
    assert_eq!(outcome["receipt"]["transaction"], transfers[0].transaction);
}

async fn lose_settle_request(world: &World, seller: &Seller, payment: &Payment) {
    world.facilitator.inject(&[Fault::DropRequest]).await;
    assert_unresolved(&payment.send(seller).await);
    assert_eq!(world.chain.transfers(payment.signed.payer()).await, []);
}

/// `dead` can no longer settle, by a block that is not final yet.
async fn assert_only_a_new_payment_delivers(
    world: &World,
    setup: Setup,
    seller: Seller,
    purchase: &Purchase,
    dead: &Payment,
) {
    assert_unresolved(&dead.send(&seller).await);
    assert_unresolved(&purchase.buy(&seller).await);

    world.chain.finalize().await;
    assert_eq!(dead.send(&seller).await.status(), 402, "{setup:?}");
    assert_eq!(world.transfers(purchase).await, []);

    let payment = purchase.sign(&seller).await;
    let response = payment.send(&seller).await;
    wire::assert_served(&response, "MISS");
    world.assert_paid_once(purchase, &response, 1000).await;
    world.assert_paid_by(&response, &payment).await;
    // Where the handler comes first, it also ran for the answer that was staged and never shown.
    let unpaid_runs = usize::from(!setup.contains(&"--settle-first"));
    assert_eq!(handler_runs([seller]).await, 1 + unpaid_runs, "{setup:?}");
}
