//! The ledger remembers that a retry was served.

use e2e::{
    market::{Market, quiet},
    shop::{Mode, Options, USUAL},
    wire::assert_served,
};
use x402_idempotency::Route;
use x402_idempotency_testkit::Fault;

#[tokio::test(start_paused = true)]
async fn a_sale_is_marked_by_one_write_however_often_it_is_replayed() {
    for layering in both!() {
        let market = Market::keeping_books();
        let shop = market.shop(layering);
        assert_served(&shop.buy(&[]).await, "MISS");
        assert!(!market.only_sale().await.retried);
        let before = market.ledger.appends();
        for _retry in 0..5 {
            assert_served(&shop.buy(&[]).await, "HIT");
            quiet().await;
        }
        assert!(market.only_sale().await.retried);
        assert_eq!(market.ledger.appends(), before + 1);
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_retry_that_is_served_counts() {
    let market = Market::keeping_books();
    let shop = market.shop_in(
        Mode { settle_first: true, ..USUAL },
        Options { guarded: Route::new().any_buyer(), ..Options::default() },
    );
    market.mock.fail_settle(Fault::LoseAnswer);
    assert_eq!(shop.buy_stock(&[]).await.status(), 503);
    assert_eq!(shop.buy_stock(&[("x-test-status", "500")]).await.status(), 500);
    assert!(!market.only_sale().await.retried);
    tokio::time::sleep(std::time::Duration::from_secs(5)).await;
    assert_served(&shop.buy_stock(&[]).await, "MISS");
    assert!(market.only_sale().await.retried && shop.settlements() == 1);
}
