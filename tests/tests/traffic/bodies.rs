//! The layer's side of the body store. `stores/bodies.rs` has the real servers.

use std::{
    fs,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use axum::{body::Body, routing::MethodRouter};
use e2e::{
    market::Market,
    paywall::Layering,
    process::eventually,
    shop::{ID, Shop, get},
    stores::files_under,
    wire::{assert_problem, assert_replays, assert_served, header, identifier},
};
use http::HeaderMap;
use http_body_util::BodyExt;
use tempfile::TempDir;
use x402_idempotency::{
    Authorization, BoxError, ByHand, Idempotency, Resolution, Resolver, async_trait,
    store::{BodyStore, MemoryStore},
};
use x402_idempotency_objects::ObjectBodies;
use x402_idempotency_testkit::Fault;

use crate::support::{
    assert_gone,
    feed::{chunk, fed},
    settings, steered,
};

const LONG: (&str, &str) = ("x-test-bytes", "300000");

fn in_folder(folder: &Path) -> ObjectBodies {
    ObjectBodies::open(&format!("file://{}", folder.display())).unwrap()
}

fn selling(handler: MethodRouter, layering: Layering) -> (Shop, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    (Shop::with(settings().body_store(in_folder(folder.path())), handler, layering), folder)
}

fn only_file(folder: &TempDir) -> PathBuf {
    let [file] = <[_; 1]>::try_from(files_under(folder.path())).unwrap();
    file
}

#[tokio::test]
async fn stream_that_outgrows_the_store_moves_to_the_body_store_and_resumes_from_there() {
    for layering in both!(.max_response_bytes(20)) {
        let (handler, mut feeds) = fed();
        let (shop, _folder) = selling(handler, layering);
        let mut body = shop.open_as(ID, get(&[("x-test-type", "text/event-stream")])).await.into_body();
        let feed = feeds.next();
        for event in ["id: 1\ndata: a\n\n", "id: 2\ndata: b\n\n"] {
            feed.send(event);
            assert_eq!(chunk(&mut body).await, event);
        }
        drop(body);
        feed.send("id: 3\ndata: c\n\n");
        drop(feed);

        let replay = shop.buy(&[]).await;
        assert_served(&replay, "HIT");
        assert_eq!((replay.body().len(), header(&replay, "content-length")), (45, "45"));
        assert_eq!(shop.buy(&[("last-event-id", "2")]).await.body(), "id: 3\ndata: c\n\n");
        shop.assert_charges_and_runs(1, 1);
    }
}

#[tokio::test]
async fn trailers_of_a_long_body_are_replayed() {
    let handler = axum::routing::any(async || {
        let trailers = HeaderMap::from_iter([("x-sum".parse().unwrap(), 7.into())]);
        Body::new(Body::from("longer than the limit").with_trailers(async { Some(Ok(trailers)) }))
    });
    let (shop, _folder) = selling(handler, guarded!(.max_response_bytes(8)));
    for _ in ["first", "replay"] {
        assert_eq!(shop.open_body().await.collect().await.unwrap().trailers().unwrap()["x-sum"], "7");
    }
    shop.assert_charges_and_runs(1, 1);
}

#[tokio::test]
async fn body_past_the_limit_of_the_body_store_is_sent_and_leaves_nothing() {
    for steering in [LONG, ("x-test-chunks", "6")] {
        let route =
            guarded!(.max_response_bytes(30).max_body_store_bytes(100).rerun_unstored_within(Duration::ZERO));
        let (shop, folder) = selling(steered(), route);
        assert_served(&shop.buy(&[steering]).await, "MISS");
        assert_gone(&shop.buy(&[]).await);
        shop.idempotency.shutdown().await;
        assert_eq!(files_under(folder.path()), [""; 0].map(PathBuf::from));
    }
}

#[tokio::test]
async fn damaged_body_never_arrives_whole_and_an_owed_one_is_then_made_again() {
    let (shop, folder) = selling(steered(), guarded!(.max_response_bytes(1000)));
    drop(shop.open_as(ID, get(&[LONG])).await);
    drop(shop.open_body().await);
    fs::write(only_file(&folder), vec![b'?'; 300_000]).unwrap();

    assert!(shop.open_body().await.collect().await.is_err());
    let again = shop.buy(&[LONG]).await;
    assert_served(&again, "MISS");
    assert_replays(&shop.buy(&[]).await, &again);
    shop.assert_charges_and_runs(1, 2);
}

#[tokio::test]
async fn replica_with_no_body_store_does_not_call_the_response_gone() {
    let (store, folder) = (MemoryStore::default(), tempfile::tempdir().unwrap());
    let replica = |settings| Shop::with(settings, steered(), guarded!(.max_response_bytes(1000)));
    let shop = replica(Idempotency::builder(store.clone()).body_store(in_folder(folder.path())));
    let bare = replica(Idempotency::builder(store));
    shop.buy(&[LONG]).await;
    assert_problem(&bare.buy(&[]).await, 503, "store_unavailable", "settled");
}

#[tokio::test]
async fn sweep_deletes_a_body_only_after_its_response_has_expired() {
    let (shop, folder) = selling(steered(), guarded!(.max_response_bytes(1000)));
    shop.buy(&[LONG]).await;
    fs::create_dir_all(folder.path().join("0000000001/not-ours")).unwrap();
    for (hours, files) in [(24, 1), (27, 0)] {
        let then = SystemTime::now() + Duration::from_secs(hours * 3600);
        let later = settings().body_store(in_folder(folder.path())).clock(move || then).build();
        later.operator().sweep(&ByHand).await.unwrap();
        assert_eq!(files_under(folder.path()).len(), files);
    }
    assert!(folder.path().join("0000000001/not-ours").exists());
}

#[tokio::test]
async fn booking_and_the_deletion_of_bodies_do_not_wait_for_a_node() {
    let (market, folder) = (Market::keeping_books(), tempfile::tempdir().unwrap());
    let shop = market.shop_with(market.settings().body_store(in_folder(folder.path())), guarded!());
    shop.mock.fail_settle(Fault::LoseAnswer);
    assert_eq!(shop.buy(&[]).await.status(), 503);
    tokio::spawn(shop.idempotency.operator().sweep_every(Duration::from_millis(20), Silent));

    market.ledger.set_down(true);
    assert_served(&shop.order_as(&identifier(), get(&[])).await, "MISS");
    tokio::time::sleep(Duration::from_millis(200)).await;
    let expired = folder.path().join("x402-bodies/0000000001");
    fs::create_dir_all(expired.join("body")).unwrap();
    market.ledger.set_down(false);
    let chores = eventually("both chores", async || {
        (!expired.exists() && market.ledger.all().len() == 1).then_some(())
    });
    // A resolver is given up on after 30 seconds.
    tokio::time::timeout(Duration::from_secs(20), chores).await.unwrap();
}

struct Silent;

#[async_trait]
impl Resolver for Silent {
    async fn resolve(&self, _: &Authorization) -> Result<Resolution, BoxError> {
        std::future::pending().await
    }
}

#[async_trait]
impl BodyStore for Silent {
    async fn put(&self, _: &str, _unread: Body) -> Result<(), BoxError> {
        std::future::pending().await
    }

    async fn get(&self, _: &str) -> Result<Option<(u64, Body)>, BoxError> {
        std::future::pending().await
    }

    async fn delete(&self, _: &str) -> Result<(), BoxError> {
        std::future::pending().await
    }

    async fn delete_expired(&self, _: u64) -> Result<(), BoxError> {
        std::future::pending().await
    }
}

#[tokio::test(start_paused = true)]
async fn silent_body_store_holds_a_response_up_once_and_shutdown_not_for_ever() {
    for length in [2_000, 3_000_000] {
        let shop = Shop::with(settings().body_store(Silent), steered(), guarded!(.max_response_bytes(1000)));
        let start = tokio::time::Instant::now();
        assert_eq!(shop.buy(&[("x-test-bytes", &length.to_string())]).await.body().len(), length);
        assert_eq!(start.elapsed().as_secs(), 10);
        shop.idempotency.shutdown().await;
    }
}

/// Keeps one body in memory, which a paused clock can wait for.
#[derive(Default)]
struct OneBody(std::sync::Mutex<bytes::Bytes>);

#[async_trait]
impl BodyStore for OneBody {
    async fn put(&self, _: &str, body: Body) -> Result<(), BoxError> {
        let whole = body.collect().await?.to_bytes();
        *self.0.lock().unwrap() = whole;
        Ok(())
    }

    async fn get(&self, _: &str) -> Result<Option<(u64, Body)>, BoxError> {
        let body = self.0.lock().unwrap().clone();
        Ok(Some((body.len() as u64, body.into())))
    }

    async fn delete(&self, _: &str) -> Result<(), BoxError> {
        Ok(())
    }

    async fn delete_expired(&self, _: u64) -> Result<(), BoxError> {
        std::future::pending().await
    }
}

#[tokio::test(start_paused = true)]
async fn reader_that_is_too_slow_for_the_deadline_or_dead_is_cut_off_and_its_retry_is_a_replay() {
    for seconds_a_frame in [20, 3600] {
        let shop = Shop::with(settings().body_store(OneBody::default()), steered(), guarded!());
        let mut body = shop.open_as(ID, get(&[("x-test-bytes", "3000000")])).await.into_body();
        while body.frame().await.expect("the body is cut off").is_ok() {
            tokio::time::sleep(Duration::from_secs(seconds_a_frame)).await;
        }
        assert_eq!(shop.buy(&[]).await.body().len(), 3_000_000);
        shop.assert_charges_and_runs(1, 1);
        shop.idempotency.operator().sweep(&ByHand).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn uploads_keep_no_short_response_from_being_stored() {
    let settings = settings().body_store(OneBody::default()).max_buffered_bytes(100_000);
    let shop = Shop::with(settings, steered(), guarded!(.max_response_bytes(50_000)));
    let _unread = shop.open_as(&e2e::wire::identifier(), get(&[("x-test-bytes", "100000")])).await;
    e2e::market::quiet().await;
    let first = shop.buy(&[("x-test-bytes", "50000")]).await;
    assert_replays(&shop.buy(&[]).await, &first);
}
