//! Getting out of "unresolved" without sending anything.

use e2e::shop::Shop;
use x402_idempotency_reqwest::{Error, Purchase, Standing};
use x402_idempotency_testkit::Fault;

use crate::support::{
    NAME, Tapped, assert_ends,
    store::{FAILS, plan},
    tap::{Mishap, answer},
};

async fn unresolved(shop: &Shop<Tapped>, path: &str, mishap: Mishap) -> Purchase {
    shop.tap.then(mishap);
    assert_ends(&shop.fetch(shop.hasty(), path).await, "unresolved");
    shop.purchase().await
}

#[tokio::test]
async fn resolve_records_the_chains_word_and_sends_nothing() {
    for (mined, expected) in [(true, Standing::Settled), (false, Standing::NotSettled)] {
        let shop = Tapped::open().await;
        let buyer = shop.patient().resolver(shop.mock.clone()).build().unwrap();
        assert!(matches!(buyer.resolve(NAME).await, Err(Error::NotFound { .. })));
        shop.mock.fail_settle(Fault::Pending);
        unresolved(&shop, "/bare", Mishap::LoseAnswer).await;
        assert_eq!(buyer.resolve(NAME).await.unwrap().standing(), Standing::Unresolved);

        if mined {
            shop.mock.mine()
        } else {
            shop.mock.expire()
        }
        assert_eq!(buyer.resolve(NAME).await.unwrap().standing(), expected);
        assert_eq!((shop.purchase().await.standing(), shop.tap.paid().len()), (expected, 1));
    }
}

#[tokio::test]
async fn purchase_marked_settled_is_never_released_or_paid_again() {
    let shop = Tapped::open().await;
    let purchase = unresolved(&shop, "/bare", Mishap::LoseAnswer).await;
    let settled = shop.journal().mark_settled(&purchase, &shop.settled_transaction()).await.unwrap();
    assert_eq!(
        (settled.standing(), settled.transaction()),
        (Standing::Settled, Some(&*shop.settled_transaction()))
    );

    for seen in [&purchase, &settled] {
        assert!(matches!(shop.journal().force_release(seen).await, Err(Error::Changed { .. })));
    }
    assert_ends(&shop.fetch(shop.patient(), "/bare").await, "settled");
    shop.assert_sent_and_settled(1, 1);
}

#[tokio::test]
async fn signed_purchase_is_released_only_on_the_callers_word() {
    let shop = Tapped::open().await;
    let lasting = unresolved(&shop, "/bare", answer(502, &[])).await;
    assert!(matches!(shop.journal().release(&lasting).await, Err(Error::CanStillSettle { .. })));

    let shop = Tapped::open().await;
    let brief = unresolved(&shop, "/brief", answer(502, &[])).await;
    shop.authorization_expires().await;
    assert_eq!(shop.journal().force_release(&brief).await.unwrap().standing(), Standing::NotSettled);
    assert_ends(&shop.fetch(shop.hasty(), "/brief").await, "delivered");
    shop.assert_sent_and_settled(2, 1);
}

#[tokio::test]
async fn purchase_that_settled_and_then_expired_is_not_released_or_paid_again() {
    let shop = Tapped::open().await;
    let paid = unresolved(&shop, "/brief", Mishap::LoseAnswer).await;
    shop.authorization_expires().await;
    assert!(matches!(shop.journal().release(&paid).await, Err(Error::MayHaveSettled { .. })));
    assert_ends(&shop.fetch(shop.hasty(), "/brief").await, "delivered");
    shop.assert_sent_and_settled(1, 1);
}

#[tokio::test]
async fn release_applies_only_to_the_authorization_that_was_checked() {
    let shop = Tapped::open().await;
    let first = unresolved(&shop, "/bare", answer(502, &[])).await;
    shop.journal().force_release(&first).await.unwrap();
    unresolved(&shop, "/bare", answer(502, &[])).await;

    assert!(matches!(shop.journal().force_release(&first).await, Err(Error::Changed { .. })));
    assert_eq!(shop.purchase().await.standing(), Standing::Unresolved);
    shop.assert_sent_and_settled(2, 0);
}

#[tokio::test]
async fn abandoned_claim_can_be_released() {
    let shop = Tapped::open().await;
    plan(&shop.store, [FAILS; 100]);
    assert_ends(&shop.fetch(shop.hasty(), "/bare").await, "unresolved");
    plan(&shop.store, []);
    let claim = shop.purchase().await;
    assert_eq!(claim.standing(), Standing::Claimed);

    shop.journal().release(&claim).await.unwrap();
    assert!(shop.journal().open_purchases().await.unwrap().is_empty());
    shop.assert_sent_and_settled(0, 0);
}
