//! Retries of a stream: joining it, resuming it, and streams that fail. On a paused clock.

use std::{convert::Infallible, time::Duration};

use axum::{body::Body, routing::any};
use e2e::{
    market::quiet,
    shop::{ID, Shop, get},
    wire::{assert_problem, assert_replays, assert_served, header, whole},
};
use futures_util::{StreamExt, stream};
use http_body_util::BodyExt;
use tokio::time::{Instant, sleep};
use x402_idempotency::Purchase;

use crate::support::{
    assert_gone,
    feed::{chunk, fed},
};

const EVENTS: (&str, &str) = ("x-test-type", "text/event-stream");

#[tokio::test(start_paused = true)]
async fn retry_gets_what_was_produced_at_once_and_then_the_rest() {
    for layering in both!() {
        let (handler, mut feeds) = fed();
        let shop = Shop::selling(handler, layering);
        let (mut first, feed) = (shop.open_body().await, feeds.next());
        feed.send("one ");
        chunk(&mut first).await;
        drop(first);
        sleep(Duration::from_secs(5)).await;

        let start = Instant::now();
        let mut retry = shop.open_as(ID, get(&[])).await;
        assert_eq!(chunk(retry.body_mut()).await, "one ");
        assert_eq!(start.elapsed(), Duration::ZERO);
        sleep(Duration::from_secs(35)).await;
        feed.send("two");
        assert_eq!(chunk(retry.body_mut()).await, "two");
        drop(feed);
        assert_served(&whole(retry).await, "HIT");

        // The retry delivered it.
        sleep(Duration::from_secs(2 * 24 * 3600)).await;
        assert_gone(&shop.buy(&[]).await);
        shop.assert_charges_and_runs(1, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn retry_that_came_before_the_first_byte_joins_too() {
    for layering in both!() {
        let shop = Shop::new(layering);
        let buy = || shop.buy(&[("x-test-delay-ms", "1000"), ("x-test-chunks", "400")]);
        let (first, retry) = tokio::join!(biased; buy(), buy());
        assert_replays(&retry, &first);
    }
}

#[tokio::test(start_paused = true)]
async fn retry_of_a_stream_that_sets_a_cookie_gets_it_with_no_cookie_once_it_is_delivered() {
    for layering in both!() {
        let shop = Shop::new(layering);
        let buy = || shop.buy(&[("x-test-delay-ms", "1000"), ("x-test-chunks", "4"), ("x-test-cookie", "1")]);
        let (first, retry) = tokio::join!(biased; buy(), buy());
        assert_replays(&retry, &first);
        assert_eq!((header(&first, "set-cookie").is_empty(), header(&retry, "set-cookie")), (false, ""));
    }
}

#[tokio::test(start_paused = true)]
async fn joining_needs_what_a_replay_needs() {
    for layering in both!(.replay_same_payload()) {
        let shop = Shop::new(layering);
        let _first = shop.open_as(ID, get(&[("x-test-chunks", "400")])).await;
        assert_problem(&shop.buy(&[]).await, 403, "replay_denied", "settled");
    }
}

#[tokio::test(start_paused = true)]
async fn first_connection_that_is_dead_does_not_stall_a_stream_that_outgrows_the_limit() {
    let shop = Shop::new(guarded!(.max_response_bytes(100)));
    let request = || get(&[("x-test-chunks", "50")]);
    let unread = shop.open_as(ID, request()).await;
    assert_eq!(shop.order(request()).await.body().len(), 50 * 24);
    assert!(unread.into_body().collect().await.is_err());
    shop.assert_charges_and_runs(1, 1);
}

#[tokio::test(start_paused = true)]
async fn events_go_on_after_the_last_event_id_whether_live_or_stored() {
    for layering in both!() {
        let (handler, mut feeds) = fed();
        let shop = Shop::selling(handler, layering);
        drop(shop.open_as(ID, get(&[EVENTS])).await);
        let feed = feeds.next();
        feed.send("id: 1\ndata: a\n\nid: 12\ndata: b\n\n");
        quiet().await;
        let joined = shop.open_as(ID, get(&[("last-event-id", "1")])).await;
        feed.send("id: 3\ndata: c\n\n");
        drop(feed);
        assert_eq!(whole(joined).await.body(), "id: 12\ndata: b\n\nid: 3\ndata: c\n\n");

        for (last, length) in [("12", 15), ("3", 0), ("unknown", 46)] {
            let replay = shop.buy(&[("last-event-id", last)]).await;
            assert_eq!(
                (replay.body().len(), header(&replay, "content-length")),
                (length, &*length.to_string())
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn response_that_its_handler_marks_as_failed_is_owed_and_not_replayed() {
    let handler = any(async |purchase: Purchase, headers: http::HeaderMap| {
        if headers.contains_key("x-fail-at-once") {
            purchase.mark_failed();
            return Body::from("data: half\n\nevent: error\n\n");
        }
        let fails = headers.contains_key("x-fail-late");
        Body::from_stream(stream::iter([false, true]).map(move |is_last| match (is_last, fails) {
            (false, _) => Ok::<_, Infallible>("data: half\n\n"),
            (true, false) => Ok("data: rest\n\n"),
            (true, true) => {
                purchase.mark_failed();
                Ok("event: error\n\n")
            }
        }))
    });
    for failure in ["x-fail-at-once", "x-fail-late"] {
        for layering in both!() {
            let shop = Shop::selling(handler.clone(), layering);
            assert_eq!(shop.buy(&[(failure, "1")]).await.body(), "data: half\n\nevent: error\n\n");
            let retry = shop.buy(&[]).await;
            if shop.mode.guarded {
                assert_eq!(retry.body(), "data: half\n\ndata: rest\n\n");
                assert_replays(&shop.buy(&[]).await, &retry);
            } else {
                assert_gone(&retry);
            }
            assert_eq!(shop.mock.settlements().len(), 1);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn stream_that_is_nothing_but_an_error_uses_no_free_run() {
    let handler = any(async |purchase: Purchase, headers: http::HeaderMap| {
        Body::from_stream(stream::once(async move {
            let fails = headers.contains_key("x-fail");
            fails.then(|| purchase.mark_failed());
            Ok::<_, Infallible>(if fails { "event: error\n\n" } else { "data: all\n\n" })
        }))
    });
    let shop = Shop::selling(handler, guarded!());
    for _ in 0..6 {
        assert_eq!(shop.buy(&[("x-fail", "1")]).await.body(), "event: error\n\n");
        sleep(Duration::from_secs(60)).await;
    }
    assert_eq!(shop.buy(&[]).await.body(), "data: all\n\n");
}

#[tokio::test(start_paused = true)]
async fn id_of_an_event_from_a_stream_that_broke_skips_nothing_of_the_next() {
    let (handler, mut feeds) = fed();
    let shop = Shop::selling(handler, guarded!());
    let request = || get(&[EVENTS, ("last-event-id", "1")]);
    let broken = shop.open_as(ID, get(&[EVENTS])).await;
    feeds.next().fail();
    assert!(broken.into_body().collect().await.is_err());

    drop(shop.open_as(ID, request()).await);
    feeds.next().send("id: 1\ndata: another text\n\n");
    quiet().await;
    assert_eq!(shop.order(request()).await.body(), "id: 1\ndata: another text\n\n");
}
