//! How long an abandoned purchase keeps its payer from being charged.

use std::time::Duration;

use e2e::{
    market::Market,
    wire::{assert_problem, assert_served},
};
use tokio::time::sleep;
use x402_idempotency::ByHand;
use x402_idempotency_testkit::Fault;

const MINUTE: Duration = Duration::from_secs(60);
const DAY: Duration = Duration::from_secs(24 * 3600);

#[tokio::test(start_paused = true)]
async fn an_unresolved_purchase_is_never_charged_again() {
    let market = Market::default();
    let shop = market.stock_shop();
    market.mock.fail_settle(Fault::Pending);
    assert_eq!(shop.buy_stock(&[]).await.status(), 503);
    for pause in [MINUTE * 10, MINUTE * 10, DAY * 6] {
        sleep(pause).await;
        assert_problem(&shop.buy_stock(&[]).await, 503, "payment_unresolved", "unknown");
    }
    // Its buyer stays away for longer than a record lasts.
    for _ in 0..20 {
        sleep(DAY).await;
        shop.idempotency.operator().sweep(&ByHand).await.unwrap();
    }
    market.mock.mine();
    assert_eq!(shop.buy_stock(&[]).await.status(), 200);
    assert_eq!(market.settlements(), 1);
}

#[tokio::test(start_paused = true)]
async fn the_time_runs_from_when_the_payment_is_known() {
    for (later, sales) in [(14, 1), (16, 2)] {
        let market = Market::default();
        let shop = market.stock_shop();
        shop.abandon(&[]).await;
        sleep(MINUTE * 180).await;
        assert_eq!(shop.idempotency.operator().sweep(&market.mock).await.unwrap().settled, 1);
        sleep(MINUTE * later).await;
        assert_eq!(shop.buy_stock(&[]).await.status(), 200);
        assert_eq!(market.settlements(), sales);
    }
}

#[tokio::test(start_paused = true)]
async fn each_try_starts_the_time_anew_even_from_an_empty_wallet() {
    for (last_pause, status) in [(14, 403), (16, 402)] {
        let market = Market::default();
        let shop = market.stock_shop();
        drop(shop.open_stock(&[]).await);
        for (pause, status) in [(14, 403), (14, 403), (last_pause, status)] {
            sleep(MINUTE * pause).await;
            market.mock.fail_verify(Fault::Refuse("insufficient_funds"));
            assert_eq!(shop.buy_stock(&[]).await.status(), status);
        }
        assert_served(&shop.buy_stock(&[]).await, if status == 403 { "HIT" } else { "MISS" });
    }
}

/// Or the next request would have the purchase, and this one could still read it to its end.
#[tokio::test(start_paused = true)]
async fn a_connection_that_stands_still_past_the_deadline_is_cut_off_and_one_that_moves_is_not() {
    use http_body_util::BodyExt;

    for (pause, is_whole) in [(Duration::from_secs(20), true), (MINUTE * 11, false)] {
        let market = Market::default();
        let shop = market.stock_shop_with(1000, x402_idempotency::Route::new().deadline(MINUTE));
        let mut body = shop.open_stock(&[("x-test-bytes", "900000")]).await.into_body();
        let mut last = body.frame().await;
        while let Some(Ok(_)) = last {
            sleep(pause).await;
            last = body.frame().await;
        }
        assert_eq!(last.is_none(), is_whole);
        drop(body);
        assert_served(&shop.buy_stock(&[]).await, if is_whole { "MISS" } else { "HIT" });
    }
}
