//! Each limit, at its value and just past it. On the paused clock, a quick refusal takes no time at all.

use std::{convert::Infallible, time::Duration};

use axum::body::Body;
use bytes::Bytes;
use e2e::{
    market::quiet,
    shop::{ID, Shop, get},
    wire::{assert_problem, assert_replays, assert_served, encode, identifier},
};
use futures_util::{future::join_all, stream};
use http::Response;
use serde_json::json;
use tokio::time::Instant;
use x402_idempotency::{Idempotency, store::MemoryStore};

use crate::support::{KIB, MIB, assert_gone, feed::Feed, post, settings, steered};

async fn timed(request: impl Future<Output = Response<Bytes>>) -> (Response<Bytes>, u64) {
    let start = Instant::now();
    (request.await, start.elapsed().as_secs())
}

#[tokio::test]
async fn payment_header_may_be_64_kib() {
    for layering in both!() {
        let shop = Shop::new(layering);
        let send = async |json_length: usize| {
            let mut payment = shop.sign(Some(ID)).await;
            payment["padding"] = "".into();
            payment["padding"] = "x".repeat(json_length - payment.to_string().len()).into();
            shop.send(&[("payment-signature", &encode(&payment))]).await
        };
        let detail = assert_problem(&send(48 * KIB + 1).await, 400, "payment_malformed", "none");
        assert!(detail.contains("64 KiB"), "{detail}");
        shop.assert_untouched();
        assert_served(&send(48 * KIB).await, "MISS");
    }
}

#[tokio::test]
async fn payment_may_nest_100_deep() {
    for layering in both!() {
        let shop = Shop::new(layering);
        let send = async |depth| {
            let mut payment = shop.sign(Some(ID)).await;
            payment["payload"]["deep"] = (2..depth).fold(json!(1), |inner, _| json!([inner]));
            shop.pay(&payment, &[]).await
        };
        assert!(assert_problem(&send(101).await, 400, "payment_malformed", "none").contains("100 levels"));
        shop.assert_untouched();
        assert_served(&send(100).await, "MISS");
    }
}

#[tokio::test]
async fn json_body_may_nest_100_deep() {
    for (open, close) in [("[", "]"), ("{\"a\":", "}")] {
        let shop = Shop::new(guarded!());
        let send =
            |depth| shop.order(post("application/json", open.repeat(depth) + "1" + &close.repeat(depth)));
        for depth in [101, 300_000] {
            assert!(assert_problem(&send(depth).await, 413, "body_too_large", "none").contains("100 levels"));
        }
        shop.assert_untouched();
        assert_served(&send(100).await, "MISS");
    }
}

#[tokio::test(start_paused = true)]
async fn request_body_may_be_2_mib() {
    for layering in both!() {
        let shop = Shop::new(layering);
        let (feed, endless) = Feed::new();
        [2 * MIB, 1].into_iter().for_each(|length| feed.send(vec![0; length]));
        for body in [vec![0; 2 * MIB + 1].into(), endless] {
            let (response, seconds) = timed(shop.order(post("text/plain", body))).await;
            assert!(assert_problem(&response, 413, "body_too_large", "none").contains("2097152"));
            assert_eq!(seconds, 0);
        }
        shop.assert_untouched();
        assert_served(&shop.order(post("text/plain", vec![0; 2 * MIB])).await, "MISS");
        let too_long = shop.order(post("text/plain", vec![0; 3 * MIB])).await;
        assert_problem(&too_long, 413, "body_too_large", "settled");
    }
}

#[tokio::test(start_paused = true)]
async fn body_that_trickles_or_breaks_gets_408_and_holds_no_purchase() {
    for layering in both!() {
        let shop = Shop::new(layering);
        let (feed, broken) = Feed::new();
        feed.send("half");
        feed.fail();
        assert_problem(&shop.order(post("text/plain", broken)).await, 408, "body_incomplete", "none");
        shop.assert_untouched();

        let trickle = Body::from_stream(stream::unfold((), async |()| {
            tokio::time::sleep(Duration::from_secs(7)).await;
            Some((Ok::<_, Infallible>("x"), ()))
        }));
        let (slow, honest) =
            tokio::join!(biased; timed(shop.order(post("text/plain", trickle))), timed(shop.buy(&[])));
        assert_served(&honest.0, "MISS");
        assert_problem(&slow.0, 408, "body_incomplete", "settled");
        assert_eq!((honest.1, slow.1), (0, 30));
    }
}

#[tokio::test]
async fn body_of_empty_frames_runs_out_of_time() {
    let shop = Shop::new(guarded!(.body_timeout(Duration::from_millis(10))));
    // Far more than fit in that time, and yet an end, so that a fault does not hang the test.
    let frames = std::iter::repeat_n(Ok::<_, Infallible>(Bytes::new()), 20_000_000);
    let response = shop.order(post("text/plain", Body::from_stream(stream::iter(frames)))).await;
    assert_problem(&response, 408, "body_incomplete", "none");
}

#[tokio::test(start_paused = true)]
async fn waiters_past_either_limit_get_503_at_once() {
    for layering in both!() {
        let shop = Shop::with(
            settings().constants(|it| (it.waiters_per_purchase, it.waiters) = (3, 5)),
            steered(),
            layering,
        );
        // Twice, to show that every place is given back.
        for round in 1..=2 {
            let ids = [identifier(), identifier()];
            let requests = ids.iter().flat_map(|id| [id; 6]);
            let requests = requests.map(|id| timed(shop.order_as(id, get(&[("x-test-delay-ms", "5000")]))));
            let answers = join_all(requests).await;
            let (served, refused): (Vec<_>, Vec<_>) =
                answers.iter().partition(|answer| answer.0.status() == 200);
            let served_of_first = answers[..6].iter().filter(|answer| answer.0.status() == 200).count();
            assert_eq!((served_of_first, served.len()), (1 + 3, 2 + 5));
            for (response, seconds) in refused {
                assert_problem(response, 503, "in_progress", "unknown");
                assert_eq!(*seconds, 0);
            }
            shop.assert_charges_and_runs(2 * round, 2 * round);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn waiter_wakes_at_once_beside_the_owner_and_within_50_ms_elsewhere() {
    for delay in [101, 110, 124] {
        let store = MemoryStore::default();
        let replica = || Shop::with(Idempotency::builder(store.clone()), steered(), guarded!());
        let (here, elsewhere) = (replica(), replica());
        let answered_at = async |shop: &Shop, cache| {
            assert_served(&shop.buy(&[("x-test-delay-ms", &delay.to_string())]).await, cache);
            Instant::now()
        };
        let (owner, near, far) = tokio::join!(biased;
            answered_at(&here, "MISS"), answered_at(&here, "HIT"), answered_at(&elsewhere, "HIT"));
        assert_eq!(near, owner);
        assert!(far - owner <= Duration::from_millis(50));
    }
}

#[tokio::test(start_paused = true)]
async fn waiter_that_hangs_up_gives_back_its_place() {
    let shop = Shop::with(
        settings().constants(|it| (it.waiters_per_purchase, it.waiters) = (1, 1)),
        steered(),
        guarded!(),
    );
    let buy = || shop.buy(&[("x-test-delay-ms", "5000")]);
    let (first, retry) = tokio::join!(biased; buy(), async {
        assert!(tokio::time::timeout(Duration::from_secs(1), buy()).await.is_err());
        buy().await
    });
    assert_replays(&retry, &first);
}

#[tokio::test(start_paused = true)]
async fn uploads_past_the_budget_get_503_until_there_is_room() {
    for layering in both!() {
        let shop = Shop::with(settings().max_buffered_bytes(100), steered(), layering);
        let (feed, body) = Feed::new();
        // So much of each body is outside the budget.
        let short = 16 * KIB;
        feed.send(vec![0; short + 60]);
        let hog = shop.clone();
        let hog = tokio::spawn(async move { hog.order_as(&identifier(), post("text/plain", body)).await });
        quiet().await;

        let upload = || shop.order(post("text/plain", vec![0; short + 41]));
        let (refused, seconds) = timed(upload()).await;
        assert_problem(&refused, 503, "overloaded", "none");
        assert_eq!(seconds, 0);
        shop.assert_untouched();
        assert_served(&shop.order_as(&identifier(), post("text/plain", vec![0; short + 40])).await, "MISS");

        hog.abort();
        quiet().await;
        assert_served(&upload().await, "MISS");
    }
}

#[tokio::test(start_paused = true)]
async fn response_past_the_budget_is_still_delivered() {
    for steering in [("x-test-bytes", "120"), ("x-test-chunks", "5")] {
        for layering in [both!()[0].clone(), guarded!(.rerun_unstored_within(Duration::ZERO))] {
            let shop = Shop::with(settings().max_buffered_bytes(100), steered(), layering);
            let first = shop.buy(&[steering]).await;
            assert_served(&first, "MISS");
            assert_eq!(first.body().len(), 120);
            assert_gone(&shop.buy(&[]).await);
            shop.assert_charges_and_runs(1, 1);
        }
    }
}
