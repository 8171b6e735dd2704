//! Loads that must not take a process down with them.

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use e2e::{
    market::quiet,
    shop::{ID, Shop, get},
    spy::SpyStore,
    wire::{assert_problem, assert_replays, assert_served, encode, identifier},
};
use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout};
use x402_idempotency::Idempotency;
use x402_idempotency_testkit::Fault;

use crate::support::{feed::Feed, post, settings, steered};

const SECOND: Duration = Duration::from_secs(1);

#[tokio::test(start_paused = true)]
async fn attempts_whose_buyers_left_are_capped_and_replays_go_on() {
    for layering in both!() {
        let shop = Shop::with(settings().constants(|it| it.abandoned_attempts = 3), steered(), layering);
        let first = shop.buy(&[]).await;
        for _ in 0..3 {
            shop.mock.fail_settle(Fault::StallRequest);
            assert!(timeout(SECOND, shop.order_as(&identifier(), get(&[]))).await.is_err());
        }
        let later = identifier();
        assert_problem(&shop.order_as(&later, get(&[])).await, 503, "overloaded", "none");
        assert_replays(&shop.buy(&[]).await, &first);
        assert_eq!((shop.mock.verify_calls(), shop.mock.settle_calls()), (4, 4));

        shop.mock.resume();
        quiet().await;
        assert_served(&shop.order_as(&later, get(&[])).await, "MISS");
    }
}

#[tokio::test(start_paused = true)]
async fn hung_handlers_whose_buyers_left_give_way_oldest_first_and_are_not_charged() {
    let shop = Shop::with(settings().constants(|it| it.abandoned_attempts = 3), steered(), guarded!());
    let orders = [(); 10].map(|()| identifier());
    for order in &orders {
        assert!(timeout(SECOND, shop.order_as(order, get(&[("x-test-delay-ms", "60000")]))).await.is_err());
        quiet().await;
    }
    assert_served(&shop.buy(&[]).await, "MISS");
    sleep(60 * SECOND).await;
    shop.assert_charges_and_runs(3, 11);
    assert_served(&shop.order_as(&orders[9], get(&[])).await, "HIT");
    assert_served(&shop.order_as(&orders[0], get(&[])).await, "MISS");
}

#[tokio::test(start_paused = true)]
async fn junk_payments_that_hang_up_in_a_slow_verify_stop_no_buyer() {
    let shop = Shop::with(settings().constants(|it| it.abandoned_attempts = 3), steered(), guarded!());
    for _ in 0..10 {
        shop.mock.fail_verify(Fault::StallRequest);
        assert!(timeout(SECOND, shop.order_as(&identifier(), post("text/plain", "junk"))).await.is_err());
    }
    assert_served(&shop.buy(&[]).await, "MISS");
    shop.mock.resume();
    quiet().await;
    shop.assert_charges_and_runs(1, 1);
}

#[tokio::test(start_paused = true)]
async fn stalled_uploads_stop_no_short_request_and_give_way_to_a_long_one() {
    const LENGTH: usize = 2 << 20;
    let shop = Shop::with(settings().max_buffered_bytes(4 * (LENGTH - 16 * 1024)), steered(), guarded!());
    let mut stalled = Vec::new();
    for _ in 0..4 {
        let ((feed, body), shop) = (Feed::new(), shop.clone());
        feed.send(vec![0; LENGTH]);
        stalled.push((
            feed,
            tokio::spawn(async move { shop.order_as(&identifier(), post("text/plain", body)).await }),
        ));
        quiet().await;
    }
    let buy = async |length| shop.order_as(&identifier(), post("text/plain", vec![0; length])).await;
    assert_served(&buy(200).await, "MISS");
    sleep(SECOND).await;
    assert_served(&buy(LENGTH).await, "MISS");
    assert_problem(&(&mut stalled[0].1).await.unwrap(), 503, "overloaded", "none");
    assert!(stalled[1..].iter().all(|(feed, _)| !feed.is_closed()));
}

#[tokio::test(start_paused = true)]
async fn waiters_at_another_replica_ask_less_as_they_wait_and_still_answer_soon() {
    let store = SpyStore::default();
    let replica = || Shop::with(Idempotency::builder(store.clone()), steered(), guarded!());
    let (here, elsewhere) = (replica(), replica());
    let purchase = async |index: u64| {
        let (id, delay) = (identifier(), 3100 + index * 97);
        let answered_at = async |shop: &Shop, cache| {
            assert_served(&shop.order_as(&id, get(&[("x-test-delay-ms", &delay.to_string())])).await, cache);
            Instant::now()
        };
        let (owner, waiter) =
            tokio::join!(biased; answered_at(&here, "MISS"), answered_at(&elsewhere, "HIT"));
        assert!(waiter - owner <= Duration::from_millis(delay / 10 + 25), "{delay}");
    };
    let (_, reads) = tokio::join!(join_all((0..100).map(purchase)), async {
        sleep(2 * SECOND).await;
        let before = store.count(&["get"]);
        sleep(SECOND).await;
        store.count(&["get"]) - before
    });
    // On Redis a read is three commands.
    assert!((100..500).contains(&reads), "{reads} reads in the third second");
}

#[tokio::test]
async fn long_json_body_is_fingerprinted_off_the_runtimes_thread() {
    let shop = Shop::new(guarded!());
    let body = serde_json::to_vec(&vec![[1; 10]; 80_000]).unwrap();
    let mut request = post("application/json", body);
    let mut payment = shop.sign(Some(ID)).await;
    payment["payload"]["signature"] = "0x00".into();
    request.headers_mut().insert("payment-signature", encode(&payment).parse().unwrap());

    // This runtime has one thread, and nothing else in the purchase ever waits.
    let others_served = AtomicUsize::new(0);
    tokio::select! {
        biased;
        answer = tower::ServiceExt::oneshot(shop.app.clone(), request) => assert_eq!(answer.unwrap().status(), 402),
        () = async {
            loop {
                shop.send(&[]).await;
                others_served.fetch_add(1, Relaxed);
                tokio::task::yield_now().await;
            }
        } => {}
    }
    assert!(others_served.into_inner() > 1);
}
