//! The Redis store through outages and a full server, and what its calls cost.

use std::time::{Duration, Instant};

use e2e::{
    process::{PATIENCE, eventually},
    seller::Seller,
    servers::{Cluster, DURABLE, Redis, free_port},
    wire::{assert_problem, assert_replays, assert_served, identifier},
};
use x402_idempotency::store::{Fetch, Store};
use x402_idempotency_redis::RedisStore;
use x402_idempotency_testkit::{Fault, MockFacilitator};

use crate::support::{
    HOUR, assert_apart, assert_times_out, assert_wipe_resets_age, fill, new_key, record, redis_store,
    response, with,
};

fn calls(server: &Redis, command: &str) -> usize {
    let stats = server.info(&format!("cmdstat_{command}"));
    stats.strip_prefix("calls=").map_or(0, |rest| rest.split(',').next().unwrap().parse().unwrap())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn out_of_memory_refuses_new_purchases_and_serves_the_rest() {
    let (server, mock) = (Redis::start(), MockFacilitator::new());
    let facilitator = mock.serve().await.unwrap();
    let seller = Seller::start(facilitator.url(), &["--store", &server.url()]).await;
    let (buyer, [paid, under_way, new]) = (seller.buyer(), [(); 3].map(|()| identifier()));
    let first = buyer.get("/paid", &paid).await.unwrap();

    mock.fail_settle(Fault::StallRequest);
    let (finished, ()) = tokio::join!(buyer.get("/paid", &under_way), async {
        tokio::time::timeout(PATIENCE, mock.stalled()).await.expect("nothing was settled");
        server.run::<()>("CONFIG SET maxmemory 1");
        server.run::<()>("SCRIPT FLUSH");
        mock.resume();
    });
    let finished = finished.unwrap();
    assert_served(&finished, "MISS");

    assert_problem(&buyer.get("/paid", &new).await.unwrap(), 503, "store_full", "none");
    assert_replays(&buyer.get("/paid", &paid).await.unwrap(), &first);
    assert_replays(&buyer.get("/paid", &under_way).await.unwrap(), &finished);
    assert_eq!((mock.settle_calls(), mock.settlements().len()), (2, 2));

    let started_while_full = Seller::start(facilitator.url(), &["--store", &server.url()]).await;
    assert_replays(&started_while_full.buyer().get("/paid", &paid).await.unwrap(), &first);
    server.run::<()>("CONFIG SET maxmemory 0");
    assert_served(&buyer.get("/paid", &new).await.unwrap(), "MISS");
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn restart_costs_no_call_and_an_outage_ends_by_itself() {
    let mut server = Redis::start_with(DURABLE);
    let store = redis_store(&server.url()).await;
    let key = fill(&store, 1, || record("kept")).await[0];
    server.restart();
    assert_eq!(store.get(&key, Fetch::Record).await.unwrap().unwrap().record(), "kept");

    server.kill();
    assert!(store.get(&key, Fetch::Record).await.is_err());
    server.restart();
    eventually("the store to reconnect", async || store.get(&key, Fetch::Record).await.ok()).await.unwrap();
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn every_call_to_a_frozen_server_times_out() {
    let server = Redis::start();
    let url = with(&server.url(), "timeout_ms=300");
    let store = eventually("a connection", async || RedisStore::connect(&url).await.ok()).await;
    let (key, write) = (new_key(), record("late"));
    server.process.signal("STOP");
    assert_times_out(store.get(&key, Fetch::Record)).await;
    assert_times_out(store.insert(&key, write.clone())).await;
    assert_times_out(store.swap(&key, write.version(), record("later"))).await;
    assert_times_out(store.remove(&key, write.version())).await;
    assert_times_out(store.list_open(None, 1)).await;
    assert_times_out(store.age()).await;
    server.process.signal("CONT");
    eventually("the store to recover", async || store.age().await.ok()).await;
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn demoted_primary_is_never_believed_about_an_absent_record() {
    let server = Redis::start();
    let store = redis_store(&server.url()).await;
    server.run::<()>(&format!("REPLICAOF 127.0.0.1 {}", free_port()));
    assert!(store.get(&new_key(), Fetch::Record).await.is_err());
    assert!(store.insert(&new_key(), record("new")).await.is_err());
    assert!(store.swap(&new_key(), record("").version(), record("new")).await.is_err());
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn each_call_is_one_round_trip_and_a_replay_writes_nothing() {
    let server = Redis::start();
    let (store, other) = (redis_store(&server.url()).await, redis_store(&server.url()).await);
    let purchase = async || {
        let (key, claim) = (new_key(), record("claim").open().durable());
        store.insert(&key, claim.clone()).await.unwrap();
        let paid = record("paid").with_ttl(HOUR).with_response(response("answer", HOUR));
        assert!(store.swap(&key, claim.version(), paid).await.unwrap());
        store.get(&key, Fetch::WithResponse).await.unwrap().unwrap();
        key
    };
    // The first loads the scripts.
    purchase().await;
    server.run::<()>("CONFIG RESETSTAT");
    let key = purchase().await;
    assert_eq!((calls(&server, "evalsha"), calls(&server, "eval")), (3, 0));

    let changes = server.info("rdb_changes_since_last_save");
    for replica in [&store, &other] {
        server.run::<()>("CONFIG RESETSTAT");
        assert!(replica.insert(&key, record("retry").open()).await.unwrap().unwrap().response().is_some());
        assert_eq!(calls(&server, "evalsha"), 1);
    }
    assert_eq!(server.info("rdb_changes_since_last_save"), changes);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_retry_sees_what_another_replica_wrote_since() {
    let server = Redis::start();
    let (store, other) = (redis_store(&server.url()).await, redis_store(&server.url()).await);
    let stored = async || {
        let (key, claim) = (new_key(), record("claim").open());
        store.insert(&key, claim.clone()).await.unwrap();
        let paid = record("paid").with_ttl(HOUR).with_response(response("answer", HOUR));
        assert!(store.swap(&key, claim.version(), paid.clone()).await.unwrap());
        (key, paid.version())
    };
    let retry = async |key| store.insert(&key, record("retry").open()).await.unwrap();

    let (key, version) = stored().await;
    tokio::time::sleep(Duration::from_millis(50)).await;
    assert!(retry(key).await.unwrap().age() >= Duration::from_millis(50));
    let rewritten = Instant::now();
    assert!(other.swap(&key, version, record("rewritten").with_ttl(HOUR)).await.unwrap());
    let found = retry(key).await.unwrap();
    assert_eq!((&found.record()[..], found.response()), (&b"rewritten"[..], None));
    // With the age of the first write, the new owner's lease would seem to have lapsed.
    assert!(found.age() <= rewritten.elapsed() + Duration::from_millis(2));

    let (key, version) = stored().await;
    assert!(other.remove(&key, version).await.unwrap());
    assert!(retry(key).await.is_none());
    assert_eq!(other.list_open(None, 10).await.unwrap(), [key]);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn listing_costs_the_same_however_many_records_are_closed() {
    let server = Redis::start();
    let store = redis_store(&server.url()).await;
    let mut open = fill(&store, 5, || record("open").open()).await;
    open.sort();
    let cost = async || {
        server.run::<()>("CONFIG RESETSTAT");
        assert_eq!(store.list_open(None, 100).await.unwrap(), open);
        (
            calls(&server, "zrange"),
            calls(&server, "scan") + calls(&server, "keys") + calls(&server, "evalsha"),
        )
    };
    assert_eq!(cost().await, (256, 0));
    fill(&store, 2000, || record("paid").with_ttl(HOUR)).await;
    assert_eq!(cost().await, (256, 0));
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn prefixes_keep_stores_apart() {
    let server = Redis::start();
    assert_apart(&redis_store(&server.url()).await, &redis_store(&with(&server.url(), "prefix=buyer")).await)
        .await;
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn wiping_a_server_or_one_node_of_a_cluster_resets_the_age() {
    let server = Redis::start();
    assert_wipe_resets_age(&redis_store(&server.url()).await, async { server.run("FLUSHALL") }).await;
    let cluster = Cluster::start(None);
    let store = redis_store(&cluster.url()).await;
    for primary in &cluster.primaries {
        assert_wipe_resets_age(&store, async { primary.run("FLUSHALL") }).await;
    }
}
