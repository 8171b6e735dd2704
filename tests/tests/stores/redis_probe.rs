//! At start-up the Redis store tries the commands that purchases need, and leaves no trace.

use e2e::servers::{Cluster, DURABLE, Redis};
use x402_idempotency::store::Store;
use x402_idempotency_redis::{RedisStore, Warning};

use crate::support::{UNHURRIED, fill, new_key, record, redis_store, with};

async fn refusal(url: &str) -> String {
    RedisStore::connect(&with(url, UNHURRIED)).await.expect_err(url).to_string().to_lowercase()
}

fn assert_only_markers(server: &Redis) {
    let names: Vec<Vec<u8>> = server.run("KEYS *");
    assert!(names.iter().all(|name| name.ends_with(b"}since")), "{names:?}");
}

#[tokio::test]
#[ignore = "needs Redis and Valkey"]
async fn each_command_of_a_write_is_tried_and_no_key_is_left() {
    for server in [Redis::start(), Redis::start_valkey(&[])] {
        redis_store(&server.url()).await;
        assert_only_markers(&server);
        for command in ["set", "mget", "getrange", "pttl", "pexpire", "del", "zadd", "zrem"] {
            server.run::<()>(&format!("ACL SETUSER default +@all -{command}"));
            let message = refusal(&server.url()).await;
            assert!(message.contains("manual's acl") && message.contains(command), "{message}");
            assert_only_markers(&server);
        }
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn waiting_is_tried_only_by_a_store_that_will_wait() {
    for (forbid, parameter, command) in [
        ("user default on nopass ~* +@all -wait", "ack_replicas=1", "'wait'"),
        ("rename-command WAIT \"\"", "ack_replicas=1", "'wait'"),
        ("user default on nopass ~* +@all -waitaof", "ack_disk=true", "'waitaof'"),
        ("user default on nopass ~* +@all -setrange", "ack_disk=true", "'setrange'"),
    ] {
        let server = Redis::start_with(&[DURABLE, &[forbid]].concat());
        let message = refusal(&with(&server.url(), parameter)).await;
        assert!(message.contains(command), "{message}");
        assert_only_markers(&server);
        redis_store(&server.url()).await;
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn missing_append_only_file_is_found_where_info_is_forbidden() {
    let server = Redis::start_with(&["user default on nopass ~* +@all -info"]);
    let message = refusal(&with(&server.url(), "ack_disk=true")).await;
    assert!(message.contains("appendonly yes"), "{message}");
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn full_server_with_no_replica_starts_and_replays() {
    let server = Redis::start_with(DURABLE);
    let paid = fill(&redis_store(&server.url()).await, 1, || record("paid").open()).await[0];
    server.run::<()>("CONFIG SET maxmemory 1");
    let keys: usize = server.run("DBSIZE");

    let store = redis_store(&with(&server.url(), "ack_replicas=1&ack_disk=true")).await;
    assert_eq!(store.warnings(), [Warning::TooFewReplicas]);
    assert_eq!(store.insert(&paid, record("retry")).await.unwrap().unwrap().record(), "paid");
    assert!(store.insert(&new_key(), record("new")).await.is_err());
    assert_eq!(store.list_open(None, 10).await.unwrap(), [paid]);
    assert_eq!(server.run::<usize>("DBSIZE"), keys);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn each_primary_of_a_cluster_is_tried_and_a_moving_slot_is_no_obstacle() {
    let cluster = Cluster::start(None);
    let url = with(&cluster.url(), "ack_replicas=1");
    for (primary, command) in cluster.primaries.iter().zip(["zadd", "wait", "pexpire"]) {
        primary.run::<()>(&format!("ACL SETUSER default -{command}"));
        let message = refusal(&url).await;
        assert!(message.contains(&format!("'{command}'")), "{message}");
        primary.run::<()>("ACL SETUSER default +@all");
    }

    let slot: u16 = cluster.primaries[0].run("CLUSTER KEYSLOT {00}");
    let owner = usize::from(slot) * 3 / 16384;
    let start_a_store = || drop(tokio::runtime::Handle::current().block_on(redis_store(&url)));
    let moved = tokio::task::block_in_place(|| cluster.migrate(slot, owner, (owner + 1) % 3, start_a_store));
    assert_eq!(moved, 1);
    cluster.primaries.iter().chain(&cluster.replicas).for_each(assert_only_markers);
}
