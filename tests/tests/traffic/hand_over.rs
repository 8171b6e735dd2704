//! Which abandoned purchase goes to which request. On a paused clock.

use std::{collections::HashSet, time::Duration};

use e2e::{
    market::{Market, quiet},
    shop::{Headers, Shop, get},
    spy::Failure,
    wire::{assert_problem, assert_served, transaction},
};
use futures_util::{FutureExt, future::join_all};
use tokio::time::{Instant, sleep, timeout};
use x402_idempotency::Route;
use x402_idempotency_testkit::Fault;

use crate::support::{feed::chunk, settings};

const READS_AND_WRITES: [&str; 3] = ["get", "insert", "swap"];
const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);
const SLOW: (&str, &str) = ("x-test-delay-ms", "5000");

#[tokio::test(start_paused = true)]
async fn it_costs_one_verify_and_two_more_round_trips_before_the_first_byte() {
    let market = Market::default();
    let shop = market.stock_shop();
    let cost = async |identifier, headers| {
        let payment = shop.sign(identifier).await;
        let (calls, verified) = (market.store.count(&READS_AND_WRITES), market.mock.verify_calls());
        let response = shop.buyer.stream(get(headers), Some(&payment)).await.unwrap();
        let cost = (market.store.count(&READS_AND_WRITES) - calls, market.mock.verify_calls() - verified);
        e2e::wire::whole(response).await;
        quiet().await;
        cost
    };
    assert_eq!(cost(Some(e2e::shop::ID), &[]).await, (4, 1));
    assert_eq!(cost(None, &[("idempotency-key", "1")]).await, (4, 1));
    for _ in 0..3 {
        assert_eq!(cost(None, &[]).await, (6, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_thousand_identical_requests_at_once_are_a_thousand_sales() {
    let market = Market::default();
    let sellers = [market.stock_shop(), market.stock_shop(), market.stock_shop()];
    let answers = join_all((0..1000).map(|index| sellers[index % 3].buy_stock(&[SLOW]))).await;
    answers.iter().for_each(|answer| assert_served(answer, "MISS"));
    let bodies: HashSet<_> = answers.iter().map(|answer| answer.body()).collect();
    assert_eq!((bodies.len(), market.settlements(), market.mock.verify_calls()), (1000, 1000, 1000));
    assert!(
        market.store.count(&READS_AND_WRITES) < 7 * 1000,
        "{} store calls",
        market.store.count(&READS_AND_WRITES)
    );
}

#[tokio::test(start_paused = true)]
async fn a_live_replica_delays_an_identical_purchase_by_under_a_second() {
    for after in [1, 150, 390, 410, 3000] {
        let market = Market::default();
        let (here, there) = (market.stock_shop(), market.stock_shop());
        let (_, took) = tokio::join!(there.buy_stock(&[SLOW]), async {
            sleep(Duration::from_millis(after)).await;
            let start = Instant::now();
            assert_served(&here.buy_stock(&[]).await, "MISS");
            start.elapsed()
        });
        assert!(took < SECOND, "{took:?}");
        assert_eq!(market.settlements(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn three_abandoned_purchases_and_five_requests_are_five_sales() {
    let market = Market::default();
    let sellers = [market.stock_shop(), market.stock_shop()];
    join_all([0, 1, 0].map(|at| sellers[at].abandon(&[SLOW]))).await;
    assert_eq!(market.settlements(), 3);
    let answers = join_all((0..5).map(|index| sellers[index % 2].buy_stock(&[]))).await;
    let receipts: HashSet<_> = answers.iter().map(transaction).collect();
    let bodies: HashSet<_> = answers.iter().map(|answer| answer.body()).collect();
    assert_eq!((receipts.len(), bodies.len(), market.settlements()), (5, 5, 5));
}

#[tokio::test(start_paused = true)]
async fn a_buyer_that_is_still_reading_keeps_its_purchase() {
    let market = Market::default();
    let (here, there) = (market.stock_shop(), market.stock_shop());
    let unread = here.open_stock(&[]).await;
    sleep(20 * MINUTE).await;
    for seller in [&here, &there] {
        assert_served(&seller.buy_stock(&[]).await, "MISS");
    }
    let receipt = transaction(&unread);
    drop(unread);
    assert_eq!((transaction(&there.buy_stock(&[]).await), market.settlements()), (receipt, 3));
}

#[tokio::test(start_paused = true)]
async fn the_window_runs_from_the_latest_try() {
    for (minutes, sales) in [(14, 1), (16, 2)] {
        let market = Market::default();
        let shop = market.stock_shop();
        shop.abandon(&[]).await;
        sleep(10 * MINUTE).await;
        drop(shop.open_stock(&[]).await);
        sleep(minutes * MINUTE).await;
        assert_eq!((shop.buy_stock(&[]).await.status().as_u16(), market.settlements()), (200, sales));
    }
}

#[tokio::test(start_paused = true)]
async fn a_purchase_is_done_once_it_was_shown_three_times() {
    let market = Market::default();
    let (shop, long) = (market.stock_shop(), [("x-test-bytes", "100000")]);
    shop.abandon(&long).await;
    for expected in [(200, 1), (200, 1), (200, 1), (410, 1), (200, 2)] {
        let mut response = shop.open_stock(&long).await;
        chunk(response.body_mut()).await;
        assert_eq!((response.status().as_u16(), market.settlements()), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_delivered_response_that_was_not_stored_is_never_handed_over() {
    let market = Market::default();
    let shop = market.stock_shop_with(1000, Route::new().max_response_bytes(8).rerun_when_gone());
    for sales in 1..=3 {
        assert_eq!((shop.buy_stock(&[]).await.status().as_u16(), market.settlements()), (200, sales));
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_whose_buyer_left_is_joined_by_its_retry() {
    let market = Market::default();
    let (shop, events) = (market.stock_shop(), [("x-test-chunks", "400")]);
    let first = chunk(shop.open_stock(&events).await.body_mut()).await;
    let retry = shop.buy_stock(&events).await;
    assert!(retry.body().starts_with(&first) && retry.body().len() == 400 * first.len());
    assert_served(&shop.buy_stock(&[]).await, "MISS");
    shop.assert_charges_and_runs(2, 2);
}

#[tokio::test(start_paused = true)]
async fn a_stored_error_is_not_handed_over_and_the_handler_runs_for_free() {
    for status in ["500", "503"] {
        let shop = Shop::settling_first(settings(), Route::new().any_buyer());
        assert_eq!(shop.buy_stock(&[("x-test-status", status)]).await.status().as_str(), status);
        assert_served(&shop.buy_stock(&[]).await, "MISS");
        shop.assert_charges_and_runs(1, 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_retry_is_served_at_a_price_up_to_a_tenth_higher() {
    for (is_stored, price, status) in
        [(true, 1100, 200), (false, 900, 200), (false, 1100, 200), (true, 1101, 410)]
    {
        let market = Market::default();
        let shop = market.stock_shop_with(1000, Route::new().response_ttl(MINUTE));
        shop.abandon(&[]).await;
        sleep(if is_stored { SECOND } else { 2 * MINUTE }).await;
        assert_eq!(market.stock_shop_with(price, Route::new()).buy_stock(&[]).await.status(), status);
        assert_eq!(market.settlements(), 1, "{is_stored} {price}");
        assert_served(&shop.buy_stock(&[]).await, "MISS");
        assert_eq!(market.settlements(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn only_the_same_request_of_the_same_payer_takes_a_purchase_over() {
    let first =
        [("cookie", "a=1; b=2"), ("host", "shop.example:80"), ("x-api-key", "k"), ("authorization", "t")];
    let with = |change: Headers<'static>| {
        let kept = first.into_iter().filter(|(name, _)| change.iter().all(|(changed, _)| changed != name));
        kept.chain(change.iter().copied()).collect::<Vec<_>>()
    };
    let market = Market::default();
    let shop = market.stock_shop();
    shop.abandon(&first).await;
    for change in [("host", "other.example:80"), ("idempotency-key", "1")] {
        let headers: Vec<_> =
            first.into_iter().filter(|(name, _)| *name != change.0).chain([change]).collect();
        assert_served(&shop.buy_stock(&headers).await, "MISS");
    }
    let mut other_payer = market.stock_shop();
    other_payer.buyer = other_payer.buyer.with_payer(format!("0x{}", "1".repeat(40)));
    assert_served(&other_payer.buy_stock(&first).await, "MISS");

    let mut respelled = market.stock_shop();
    respelled.buyer = respelled.buyer.with_payer(e2e::seller::PAYER.to_lowercase());
    let same = with(&[("cookie", "b=2"), ("cookie", " a=1;"), ("host", "SHOP.example.:8080")]);
    assert_served(&respelled.buy_stock(&same).await, "HIT");
}

#[tokio::test(start_paused = true)]
async fn a_scope_takes_the_place_of_credentials() {
    let market = Market::default();
    let user =
        |request: &http::request::Parts| Some(request.headers.get("x-user")?.to_str().ok()?.to_owned());
    let shop = market.stock_shop_with(1000, Route::new().scope(user));
    shop.abandon(&[("x-user", "ann"), ("cookie", "old=1")]).await;
    assert_served(&shop.buy_stock(&[("x-user", "bob"), ("cookie", "old=1")]).await, "MISS");
    assert_served(&shop.buy_stock(&[("x-user", "ann"), ("cookie", "new=1")]).await, "HIT");
}

fn shop_with_one_place(market: &Market) -> Shop {
    market.shop_with(market.settings().constants(|it| it.identical_purchases = 1), guarded!(.any_buyer()))
}

#[tokio::test(start_paused = true)]
async fn a_purchase_beyond_the_limit_goes_ahead_and_is_told_that_it_cannot_be_handed_over() {
    let market = Market::default();
    let shop = shop_with_one_place(&market);
    let _connected = shop.open_stock(&[]).await;
    let payment = shop.sign(None).await;
    for _ in 0..2 {
        market.mock.fail_settle(Fault::LoseRequest);
        let detail = assert_problem(&shop.pay(&payment, &[]).await, 503, "payment_unresolved", "unknown");
        assert!(detail.contains("this very payment"), "{detail}");
    }
    assert_served(&shop.pay(&payment, &[]).await, "HIT");
    assert_eq!(market.settlements(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_later_failure_does_not_take_back_the_advice_to_send_the_same_payment() {
    let market = Market::default();
    let shop = shop_with_one_place(&market);
    let _connected = shop.open_stock(&[]).await;
    let payment = shop.abandon(&[]).await;
    market.store.fail(|call| (call.name == "get").then_some(Failure::Refuse));
    let detail = assert_problem(&shop.pay(&payment, &[]).await, 503, "store_unavailable", "unknown");
    assert!(detail.contains("said to send the same payment, keep sending that one"), "{detail}");
    market.store.heal();
    assert_served(&shop.pay(&payment, &[]).await, "MISS");
    assert_eq!(market.settlements(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_purchase_that_is_out_of_free_runs_is_turned_away_once() {
    let (market, long) = (Market::default(), [("x-test-bytes", "100000")]);
    let shop = market.stock_shop_with(1000, Route::new().max_response_bytes(1).max_free_runs(1));
    shop.abandon(&long).await;
    for expected in [(200, 1), (410, 1), (200, 2)] {
        let mut response = shop.open_stock(&long).await;
        chunk(response.body_mut()).await;
        assert_eq!((response.status().as_u16(), market.settlements()), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_retry_that_gives_up_while_it_waits_leaves_the_purchase_for_the_next() {
    let market = Market::default();
    let (here, there) = (market.stock_shop(), market.stock_shop());
    market.mock.fail_settle(Fault::StallAnswer);
    for seller in [&here, &there, &here, &there] {
        assert!(timeout(5 * SECOND, seller.buy_stock(&[])).await.is_err());
    }
    market.mock.resume();
    assert_served(&there.buy_stock(&[]).await, "HIT");
    assert_eq!((market.settlements(), market.mock.settle_calls()), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_free_run_gets_the_body_of_the_request() {
    let echo = axum::routing::any(async |body: String| body);
    let shop = Shop::selling(echo, guarded!(.any_buyer().response_ttl(SECOND)));
    let buy = async || {
        let request = http::Request::post("/paid").body("the order".into()).unwrap();
        shop.buyer.send(request, Some(&shop.sign(None).await)).await.unwrap()
    };
    shop.mock.fail_settle(Fault::LoseAnswer);
    buy().await;
    sleep(2 * SECOND).await;
    assert_eq!(buy().await.body(), "the order");
    shop.assert_charges_and_runs(1, 2);
}

#[tokio::test(start_paused = true)]
async fn a_dearer_retry_that_could_take_no_response_does_not_have_the_first_payment_presented() {
    let (market, events) = (Market::default(), [("x-test-chunks", "2")]);
    market.mock.fail_settle(Fault::LoseRequest);
    assert_eq!(market.stock_shop().buy_stock(&events).await.status(), 503);
    let dearer = market.stock_shop_with(1101, Route::new());
    assert_eq!((dearer.buy_stock(&events).await.status().as_u16(), market.settlements()), (503, 0));
    market.mock.expire();
    assert_eq!((dearer.buy_stock(&events).await.status().as_u16(), market.settlements()), (200, 1));
}

#[tokio::test(start_paused = true)]
async fn a_retry_whose_payment_is_sent_twice_at_once_is_not_settled() {
    let market = Market::default();
    let shop = market.stock_shop();
    market.mock.fail_settle(Fault::StallAnswer);
    assert!(timeout(SECOND, shop.buy_stock(&[])).await.is_err());
    let retry = shop.sign(None).await;
    let after = async |seconds| sleep(seconds * SECOND).await;
    let (first, copy, ()) = tokio::join!(
        shop.pay(&retry, &[]),
        after(1).then(|()| shop.pay(&retry, &[])),
        after(2).map(|()| market.mock.resume()),
    );
    assert_eq!((first.status().as_u16(), copy.status().as_u16(), market.settlements()), (200, 410, 1));
}

#[tokio::test(start_paused = true)]
async fn a_response_that_is_never_read_does_not_hold_up_a_shutdown_for_ever() {
    let shop = Market::default().stock_shop();
    let _unread = shop.open_stock(&[]).await;
    timeout(11 * MINUTE, shop.idempotency.shutdown()).await.unwrap();
}
