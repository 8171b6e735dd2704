//! No purchase is charged twice while Redis changes primary or moves a slot, and the sellers carry on.

use e2e::{
    process::eventually,
    servers::{Cluster, Redis, Sentinel},
    wire,
};
use x402_idempotency::{
    Idempotency,
    store::{Fetch, MemoryStore, Store},
};

use crate::{
    load::Load,
    support::{fill, record, redis_store, with},
};

/// The worst failover: the replica has heard nothing for a while when its primary dies.
async fn cut_off_then_kill(primary: &mut Redis, replica: &Redis, load: &Load) {
    replica.process.signal("STOP");
    primary.run::<()>("CLIENT KILL TYPE replica");
    load.expect_tries(16).await;
    primary.kill();
    replica.process.signal("CONT");
    eventually("a promotion", async || (replica.info("role") == "master").then_some(())).await;
    // It comes back empty, as the new primary's replica.
    primary.restart();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn sentinel_failover_charges_once() {
    let mut servers = Sentinel::start(None);
    let load = Load::open(&with(&servers.url(), "ack_replicas=1")).await;
    servers.sentinels[0].kill();
    cut_off_then_kill(&mut servers.primary, &servers.replica, &load).await;
    load.expect_service().await;
    load.audit().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn cluster_failover_charges_once() {
    let mut cluster = Cluster::start(None);
    let load = Load::open(&with(&cluster.url(), "ack_replicas=1")).await;
    cut_off_then_kill(&mut cluster.primaries[0], &cluster.replicas[0], &load).await;
    load.expect_service().await;
    load.audit().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn slot_migration_charges_once() {
    let cluster = Cluster::start(None);
    let slot: u16 = cluster.primaries[0].run("CLUSTER KEYSLOT {00}");
    let owner = usize::from(slot) * 3 / 16384;
    // Every purchase falls in the slot that moves.
    let keys = Idempotency::new(MemoryStore::default()).operator();
    let in_slot = move |identifier: &String| keys.key(identifier, None).unwrap().as_bytes()[0] == 0;
    let identifier = move || std::iter::repeat_with(wire::identifier).find(&in_slot).unwrap();
    let load = Load::open_with(&with(&cluster.url(), "ack_replicas=1"), identifier).await;

    let mut keys_moved = 0_usize;
    let pause_now_and_then = || {
        keys_moved += 1;
        if keys_moved.is_multiple_of(20) {
            tokio::runtime::Handle::current().block_on(load.expect_tries(4));
        }
    };
    let moved =
        tokio::task::block_in_place(|| cluster.migrate(slot, owner, (owner + 1) % 3, pause_now_and_then));
    assert!(moved >= 80, "only {moved} keys moved");
    load.expect_service().await;
    load.audit().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn store_leaves_a_live_primary_that_was_voted_out() {
    let servers = Sentinel::start(None);
    let store = redis_store(&servers.url()).await;
    // Otherwise the Sentinels would close the store's connection for it, some seconds on.
    servers.primary.run::<()>("ACL SETUSER default -replicaof -slaveof -client|kill");
    eventually("a failover", async || servers.sentinels[0].try_run::<()>("SENTINEL FAILOVER main").ok())
        .await;
    eventually("a promotion", async || (servers.replica.info("role") == "master").then_some(())).await;

    let elected = redis_store(&servers.replica.url()).await;
    eventually("writes to reach the new primary", async || {
        let key = fill(&store, 1, || record("new")).await[0];
        elected.get(&key, Fetch::Record).await.unwrap()
    })
    .await;
    assert_eq!(servers.primary.info("role"), "master");
}
