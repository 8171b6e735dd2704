//! What counts as a delivery, and what counts as a free run. On a paused clock.

use std::time::Duration;

use axum::routing::any;
use bytes::Bytes;
use e2e::{
    market::quiet,
    shop::{ID, Shop, get},
    wire::{assert_problem, assert_served, header},
};
use http::Response;
use http_body_util::BodyExt;
use tokio::time::{Instant, sleep, timeout};
use x402_idempotency::{Idempotency, Route, store::MemoryStore};

use crate::support::{KIB, assert_gone, feed::chunk, settings};

const SECOND: Duration = Duration::from_secs(1);
const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const TWO_MIB: (&str, &str) = ("x-test-bytes", "2097152");

async fn obey(response: &Response<Bytes>) -> u64 {
    let seconds = header(response, "retry-after").parse().unwrap_or(0);
    sleep(Duration::from_secs(seconds)).await;
    seconds
}

#[tokio::test(start_paused = true)]
async fn buyer_that_obeys_retry_after_is_served_when_an_outage_ends() {
    for (outage, expected_pauses) in [(9, &[2, 1, 2, 4][..]), (200, &[2, 1, 2, 4, 8, 16, 32, 60, 60, 60])] {
        let (shop, start, mut pauses) =
            (Shop::settling_first(settings(), Route::new()), Instant::now(), Vec::new());
        while start.elapsed().as_secs() < outage {
            let failed = shop.buy(&[("x-test-panic", "1")]).await;
            assert_problem(&failed, 503, "in_progress", "settled");
            pauses.push(obey(&failed).await);
        }
        assert_served(&shop.buy(&[]).await, "MISS");
        assert_eq!(pauses, expected_pauses);
        shop.assert_charges_and_runs(1, pauses.len() + 1);
    }
}

#[tokio::test(start_paused = true)]
async fn buyer_that_does_not_wait_cannot_keep_the_handler_running() {
    let shop = Shop::settling_first(settings(), Route::new());
    for _ in 0..100 {
        assert_eq!(shop.buy(&[("x-test-status", "503")]).await.status(), 503);
    }
    shop.assert_charges_and_runs(1, 2);
}

#[tokio::test(start_paused = true)]
async fn long_response_whose_buyer_timed_out_four_times_is_still_owed() {
    let shop = Shop::new(guarded!());
    for _ in 0..5 {
        assert!(timeout(SECOND, shop.buy(&[TWO_MIB, ("x-test-delay-ms", "2000")])).await.is_err());
        sleep(20 * SECOND).await;
    }
    let served = shop.buy(&[TWO_MIB]).await;
    assert_eq!((served.status().as_u16(), served.body().len()), (200, 2048 * KIB));
    shop.assert_charges_and_runs(1, 6);
}

/// Seed 767333 of the simulation once ended in 410 in this way.
#[tokio::test(start_paused = true)]
async fn runs_that_met_the_deadline_lost_their_lease_or_panicked_use_nothing_up() {
    let store = MemoryStore::default();
    let replica =
        || Shop::settling_first(Idempotency::builder(store.clone()), Route::new().deadline(30 * SECOND));
    let shop = replica();
    for steering in [("x-test-panic", "1"), ("x-test-delay-ms", "40000"), ("x-test-panic", "1")] {
        obey(&shop.buy(&[steering]).await).await;
    }
    // This replica dies with its runtime, after taking the lease for a free run.
    let (doomed, request) = (replica(), get(&[("x-test-delay-ms", "20000")]));
    let mut running = Box::pin(doomed.order(request));
    assert!(timeout(SECOND, &mut running).await.is_err());
    std::mem::forget(running);

    assert_served(&shop.buy(&[]).await, "MISS");
    shop.assert_charges_and_runs(1, 4);
}

#[tokio::test(start_paused = true)]
async fn one_payment_does_not_buy_goods_without_end() {
    for (route, shown) in [(guarded!(), 4), (guarded!(.max_free_runs(1)), 2)] {
        let shop = Shop::new(route);
        for _ in 0..shown {
            chunk(shop.open_as(ID, get(&[TWO_MIB])).await.body_mut()).await;
        }
        assert_gone(&shop.buy(&[]).await);
        shop.assert_charges_and_runs(1, shown);
    }
}

#[tokio::test(start_paused = true)]
async fn stored_response_is_owed_until_a_connection_has_taken_its_last_byte() {
    let request = || get(&[("x-test-bytes", "100000")]);
    let shop = Shop::new(guarded!());
    let mut body = shop.open_as(ID, request()).await.into_body();
    assert_eq!(chunk(&mut body).await.len(), 64 * KIB);
    drop(body);
    sleep(DAY * 2).await;

    // Made again for a buyer that has left, and replayed to the next.
    assert!(timeout(SECOND, shop.buy(&[("x-test-delay-ms", "2000")])).await.is_err());
    assert_served(&shop.order(request()).await, "HIT");
    sleep(DAY * 2).await;
    assert_gone(&shop.order(request()).await);
    shop.assert_charges_and_runs(1, 2);
}

#[tokio::test(start_paused = true)]
async fn empty_response_is_delivered_only_to_a_buyer_that_is_there() {
    let shop = Shop::new(guarded!());
    let request = || get(&[("x-test-status", "204"), ("x-test-delay-ms", "2000")]);
    assert!(timeout(SECOND, shop.order(request())).await.is_err());
    sleep(DAY * 2).await;
    drop(shop.open_as(ID, request()).await);
    sleep(DAY * 2).await;
    assert_gone(&shop.order(request()).await);
    shop.assert_charges_and_runs(1, 2);
}

#[tokio::test(start_paused = true)]
async fn paid_500_is_owed_for_as_long_as_its_record_stands() {
    let shop = Shop::settling_first(settings(), Route::new());
    assert_eq!(shop.buy(&[("x-test-status", "500")]).await.status(), 500);
    sleep(DAY * 2).await;
    assert_served(&shop.buy(&[]).await, "MISS");
    shop.assert_charges_and_runs(1, 2);
}

#[tokio::test(start_paused = true)]
async fn second_chance_for_an_unstored_response_lasts_a_quarter_of_an_hour() {
    let off = guarded!(.rerun_unstored_within(Duration::ZERO));
    for (route, after, status) in [(guarded!(), 890, 200), (guarded!(), 910, 410), (off, 0, 410)] {
        let shop = Shop::new(route);
        shop.open_as(ID, get(&[TWO_MIB])).await.into_body().collect().await.unwrap();
        quiet().await;
        sleep(after * SECOND).await;
        assert_eq!(shop.buy(&[TWO_MIB]).await.status(), status);
    }
}

#[tokio::test]
async fn paid_response_is_private_unless_it_says_otherwise() {
    for layering in both!() {
        let cached = any(async || [("cache-control", "max-age=5")]);
        for (shop, expected) in
            [(Shop::new(layering.clone()), "private"), (Shop::selling(cached, layering), "max-age=5")]
        {
            for _ in ["first", "replay"] {
                assert_eq!(header(&shop.buy(&[]).await, "cache-control"), expected);
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn reading_late_does_not_keep_a_free_run_from_counting() {
    let shop = Shop::new(guarded!(.response_ttl(Duration::ZERO).wait(SECOND)));
    drop(shop.open_body().await);
    let mut seen = 0;
    for _ in 0..20 {
        sleep(2 * SECOND).await;
        let mut held = shop.open_as(ID, get(&[("x-test-bytes", "100000")])).await;
        sleep(SECOND).await;
        let next = shop.open_as(ID, get(&[("x-test-delay-ms", "3000"), ("x-test-status", "503")]));
        let read = async {
            sleep(2 * SECOND).await;
            let is_goods = held.status() == 200 && !chunk(held.body_mut()).await.is_empty();
            drop(held);
            usize::from(is_goods)
        };
        seen += tokio::join!(next, read).1;
        sleep(60 * SECOND).await;
    }
    assert_eq!(seen, 3);
}

#[tokio::test(start_paused = true)]
async fn upgrade_is_owed_to_a_buyer_that_left_and_is_not_made_again_without_end() {
    let upgrade = || get(&[("x-test-status", "101"), ("x-test-delay-ms", "2000")]);
    for (route, sessions) in [(guarded!(), 1), (guarded!(.rerun_when_gone()), 3)] {
        let shop = Shop::new(route);
        assert!(timeout(SECOND, shop.order(upgrade())).await.is_err());
        for _ in 0..sessions {
            assert_eq!(shop.order(upgrade()).await.status(), 101);
        }
        assert_gone(&shop.order(upgrade()).await);
    }
}
