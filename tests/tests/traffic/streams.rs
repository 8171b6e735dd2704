//! Responses of unknown length, on a paused clock.

use std::time::Duration;

use axum::{body::Body, routing::any};
use bytes::Bytes;
use e2e::{
    market::quiet,
    shop::{ID, Shop, get},
    spy::SpyStore,
    wire::{assert_problem, assert_replays, assert_served, header, identifier, transaction, whole},
};
use futures_util::{StreamExt, stream};
use http_body_util::BodyExt;
use tokio::time::{Instant, sleep};
use x402_idempotency::{Idempotency, store::MemoryStore};

use crate::support::{
    KIB, MIB, assert_gone,
    feed::{Feeds, chunk, fed},
    settings, steered,
};

const MINUTE: Duration = Duration::from_secs(60);

/// A guard produces an owed response again, free, and then replays that. The plain layer has only the receipt.
async fn assert_owed(shop: &Shop, feeds: &mut Feeds) {
    let retry = shop.open_as(ID, get(&[])).await;
    if !shop.mode.guarded {
        assert_gone(&whole(retry).await);
        return shop.assert_charges_and_runs(1, 1);
    }
    feeds.next().send("again");
    let retry = whole(retry).await;
    assert_served(&retry, "MISS");
    assert_eq!(retry.body(), "again");
    assert_eq!(transaction(&retry), shop.mock.settlements()[0].transaction());
    assert_replays(&shop.buy(&[]).await, &retry);
    shop.assert_charges_and_runs(1, 2);
}

#[tokio::test(start_paused = true)]
async fn chunks_wait_neither_for_the_next_nor_for_the_store() {
    const SWAP: Duration = Duration::from_secs(1);
    for layering in both!() {
        let (handler, mut feeds) = fed();
        let shop = Shop::with(Idempotency::builder(SpyStore::with_slow_swaps(SWAP)), handler, layering);
        let start = Instant::now();
        let mut body = shop.open_body().await;
        let feed = feeds.next();
        for text in ["one", "two"] {
            feed.send(text);
            assert_eq!(chunk(&mut body).await, text);
        }
        // A guard's one wait is the write before money moves.
        assert_eq!(start.elapsed().as_secs(), u64::from(shop.mode.guarded));
    }
}

#[tokio::test(start_paused = true)]
async fn duplicate_at_another_replica_waits_for_a_stream_that_outlasts_the_lease() {
    for layering in both!() {
        let store = MemoryStore::default();
        let [shop, other] =
            [(); 2].map(|()| Shop::with(Idempotency::builder(store.clone()), steered(), layering.clone()));
        let request = || get(&[("x-test-chunks", "250")]);
        let first = shop.open_as(ID, request()).await;
        let (first, duplicate) = tokio::join!(whole(first), other.order(request()));
        assert_served(&first, "MISS");
        assert_eq!(first.body().len(), 250 * "data: 0123456789abcdef\n\n".len());
        assert_replays(&duplicate, &first);
        shop.assert_charges_and_runs(1, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn copy_goes_on_after_a_hang_up() {
    for layering in both!() {
        let (handler, mut feeds) = fed();
        let shop = Shop::selling(handler, layering);
        let (mut body, feed) = (shop.open_body().await, feeds.next());
        feed.send("one ");
        chunk(&mut body).await;
        drop(body);
        sleep(MINUTE).await;
        feed.send("two");
        drop(feed);

        let retry = shop.buy(&[]).await;
        assert_served(&retry, "HIT");
        assert_eq!(retry.body(), "one two");
        shop.assert_charges_and_runs(1, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn copy_after_a_hang_up_stops_at_the_limit() {
    for layering in both!(.max_response_bytes(8)) {
        let (handler, mut feeds) = fed();
        let shop = Shop::selling(handler, layering);
        drop(shop.open_body().await);
        let feed = feeds.next();
        feed.send("8 bytes.");
        quiet().await;
        feed.send("!");
        quiet().await;
        assert!(feed.is_closed());
        assert_owed(&shop, &mut feeds).await;
    }
}

#[tokio::test(start_paused = true)]
async fn hang_up_on_a_silent_download_frees_the_purchase_at_once() {
    for layering in both!(.max_response_bytes(8)) {
        let (handler, mut feeds) = fed();
        let shop = Shop::selling(handler, layering);
        let mut body = shop.open_as(ID, get(&[("x-test-length", "100")])).await.into_body();
        let feed = feeds.next();
        feed.send("over the limit");
        chunk(&mut body).await;
        quiet().await;
        drop(body);
        quiet().await;
        assert!(feed.is_closed());
        assert_owed(&shop, &mut feeds).await;
    }
}

#[tokio::test(start_paused = true)]
async fn stream_that_breaks_is_an_error_and_is_never_replayed() {
    for layering in both!() {
        let (handler, mut feeds) = fed();
        let shop = Shop::selling(handler, layering);
        let (mut body, feed) = (shop.open_body().await, feeds.next());
        feed.send("half");
        feed.fail();
        assert_eq!(chunk(&mut body).await, "half");
        assert!(body.collect().await.is_err());
        assert_owed(&shop, &mut feeds).await;
    }
}

#[tokio::test(start_paused = true)]
async fn stream_shorter_than_its_content_length_is_never_replayed() {
    for layering in both!() {
        let (handler, mut feeds) = fed();
        let shop = Shop::selling(handler, layering);
        let body = shop.open_as(ID, get(&[("x-test-length", "8")])).await.into_body();
        feeds.next().send("half");
        assert!(body.collect().await.is_err());
        assert_owed(&shop, &mut feeds).await;
    }
}

#[tokio::test(start_paused = true)]
async fn stream_that_never_ends_is_cut_off_at_the_deadline() {
    for layering in both!(.deadline(MINUTE)) {
        let (handler, mut feeds) = fed();
        let shop = Shop::selling(handler, layering);
        let start = Instant::now();
        let (body, feed) = (shop.open_body().await, feeds.next());
        feed.send("half");
        assert!(body.collect().await.is_err());
        assert_eq!(start.elapsed().as_secs(), 60);
        assert!(feed.is_closed());
        assert_owed(&shop, &mut feeds).await;
    }
}

#[tokio::test(start_paused = true)]
async fn stream_that_always_panics_gets_three_free_runs_and_then_its_receipt() {
    let handler = any(async || {
        Body::from_stream(stream::iter([true, false]).map(|is_first| {
            assert!(is_first, "the test asked for a panic");
            Ok::<_, std::io::Error>(Bytes::from("half"))
        }))
    });
    let shop = Shop::selling(handler, guarded!());
    for _ in 0..4 {
        assert!(shop.open_body().await.collect().await.is_err());
    }
    assert_gone(&shop.buy(&[]).await);
    shop.assert_charges_and_runs(1, 4);
}

#[tokio::test(start_paused = true)]
async fn buyer_that_does_not_read_holds_up_no_retry() {
    for layering in both!() {
        let (handler, mut feeds) = fed();
        let shop = Shop::selling(handler, layering);
        let unread = shop.open_as(ID, get(&[])).await;
        let feed = feeds.next();
        (0..=u8::MAX).for_each(|index| feed.send(vec![index; 4 * KIB]));
        drop(feed);

        let start = Instant::now();
        let retry = shop.buy(&[]).await;
        assert_eq!((retry.body().len(), start.elapsed().as_secs()), (MIB, 0));
        assert_replays(&retry, &whole(unread).await);
    }
}

#[tokio::test(start_paused = true)]
async fn slow_reader_cannot_hold_a_purchase_past_the_deadline() {
    for layering in both!(.deadline(MINUTE).max_response_bytes(8)) {
        let (handler, mut feeds) = fed();
        let shop = Shop::selling(handler, layering);
        let (mut body, feed) = (shop.open_body().await, feeds.next());
        (0..100).for_each(|_| feed.send("over the limit"));
        drop(feed);
        quiet().await;
        let reader = tokio::spawn(async move {
            while let Some(frame) = body.frame().await {
                frame?;
                sleep(Duration::from_secs(5)).await;
            }
            Ok::<_, axum::Error>(())
        });
        assert_problem(&shop.buy(&[]).await, 503, "in_progress", "settled");
        sleep(Duration::from_secs(31)).await;
        assert_owed(&shop, &mut feeds).await;
        assert!(reader.await.unwrap().is_err());
    }
}

#[tokio::test(start_paused = true)]
async fn unread_streams_keep_no_response_from_being_stored_and_are_dropped_at_the_deadline() {
    for layering in both!(.deadline(MINUTE)) {
        let shop = Shop::with(settings().max_buffered_bytes(4 * KIB), steered(), layering);
        let is_stored = async |bytes: &str| {
            let id = identifier();
            assert_served(&shop.order_as(&id, get(&[("x-test-bytes", bytes)])).await, "MISS");
            header(&shop.order_as(&id, get(&[])).await, "x-payment-identifier-cache") == "HIT"
        };
        let mut unread = Vec::new();
        // The first fills the budget of replays, and the second has nowhere to move to.
        for is_outside in [true, false] {
            unread.push(shop.open_as(&identifier(), get(&[("x-test-chunks", "100")])).await);
            sleep(Duration::from_secs(11)).await;
            assert_eq!(is_stored("4000").await, is_outside);
        }
        sleep(MINUTE).await;
        assert!(is_stored("4000").await);
        for response in unread {
            assert!(response.into_body().collect().await.is_err());
        }
    }
}
