//! A durable write succeeds only once the replicas or the disk have it.

use e2e::{process::eventually, servers::Redis};
use x402_idempotency::store::{Fetch, Store};
use x402_idempotency_redis::RedisStore;

use crate::support::{fill, new_key, record, redis_store, with};

fn primary_and_replica() -> (Redis, Redis) {
    let primary = Redis::start();
    let replica = Redis::start_with(&[&format!("replicaof 127.0.0.1 {}", primary.port())]);
    primary.wait_for_replicas(1);
    (primary, replica)
}

async fn until_blocked(server: &Redis) {
    eventually("a write to wait", async || (server.info("blocked_clients") == "1").then_some(())).await;
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn waiting_for_a_replica_holds_up_nothing_else() {
    let (primary, replica) = primary_and_replica();
    let store = redis_store(&with(&primary.url(), "ack_replicas=1")).await;
    let paid = fill(&store, 1, || record("paid").durable()).await[0];

    replica.process.signal("STOP");
    let waiting = tokio::spawn({
        let store = store.clone();
        async move { store.insert(&new_key(), record("settling").durable()).await }
    });
    until_blocked(&primary).await;
    assert!(store.insert(&paid, record("retry").durable()).await.unwrap().is_some());
    assert!(store.get(&paid, Fetch::Record).await.unwrap().is_some());
    fill(&store, 1, || record("not durable")).await;
    assert!(!waiting.is_finished());

    replica.process.signal("CONT");
    assert!(waiting.await.unwrap().unwrap().is_none());
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn write_that_no_replica_has_fails_however_often_it_is_sent() {
    let (primary, replica) = primary_and_replica();
    let url = with(&primary.url(), "ack_replicas=1&timeout_ms=1000");
    let (key, claim, settling) = (new_key(), record("claim").durable(), record("settling").durable());
    replica.process.signal("STOP");
    // A new store each time, so that the copy goes down a connection that has written nothing.
    let connect = async || eventually("a connection", async || RedisStore::connect(&url).await.ok()).await;
    for _ in 0..2 {
        assert!(connect().await.insert(&key, claim.clone()).await.is_err());
    }
    for _ in 0..2 {
        assert!(connect().await.swap(&key, claim.version(), settling.clone()).await.is_err());
    }

    replica.process.signal("CONT");
    let store = redis_store(&with(&primary.url(), "ack_replicas=1")).await;
    assert!(store.swap(&key, claim.version(), settling).await.unwrap());
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn write_acknowledged_by_the_disk_survives_a_kill() {
    let mut server = Redis::start_with(&["appendonly yes", "appendfsync everysec"]);
    let store = redis_store(&with(&server.url(), "ack_disk=true")).await;
    server.run::<()>("CONFIG RESETSTAT");
    let keys = fill(&store, 20, || record("settling").durable()).await;
    assert!(server.info("cmdstat_waitaof").starts_with("calls=20,"));
    server.restart();
    for key in keys {
        assert!(store.get(&key, Fetch::Record).await.unwrap().is_some());
    }

    // The server now leaves syncing to the system, so it can never vouch for a write.
    server.run::<()>("CONFIG SET appendfsync no");
    let url = with(&server.url(), "ack_disk=true&timeout_ms=1000");
    let store = eventually("a connection", async || RedisStore::connect(&url).await.ok()).await;
    assert!(store.insert(&new_key(), record("settling").durable()).await.is_err());
}
