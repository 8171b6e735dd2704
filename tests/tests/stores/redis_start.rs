//! What the Redis store refuses, and warns of, at start-up.

use e2e::{
    process::Process,
    seller::Seller,
    servers::{Cluster, DURABLE, PASSWORD, Redis, Tls, free_port},
};
use x402_idempotency_redis::{ConnectError, RedisStore, Warning};

use crate::support::{UNHURRIED, fill, record, redis_store, shown, with};

async fn refusal(url: &str) -> ConnectError {
    RedisStore::connect(&with(url, UNHURRIED)).await.unwrap_err()
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn every_evicting_policy_is_refused_with_the_fix() {
    let server = Redis::start();
    for policy in ["allkeys-lru", "allkeys-lfu", "allkeys-random", "volatile-lru", "volatile-ttl"] {
        server.run::<()>(&format!("CONFIG SET maxmemory-policy {policy}"));
        let message = refusal(&server.url()).await.to_string();
        assert!(
            message.contains(policy) && message.contains("Set `maxmemory-policy noeviction`"),
            "{message}"
        );
    }

    let facilitator = format!("http://127.0.0.1:{}", free_port());
    let mut seller = Process::spawn(&mut Seller::command(&facilitator, &["--store", &server.url()]));
    assert!(!seller.wait().await.success());
    assert!(seller.stderr().contains("noeviction"), "{}", seller.stderr());
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn each_primary_of_a_cluster_is_checked() {
    let cluster = Cluster::start(None);
    assert_eq!(
        redis_store(&cluster.url()).await.warnings(),
        [Warning::NoPersistence, Warning::UnacknowledgedReplicas]
    );
    assert!(matches!(refusal(&cluster.primaries[0].url()).await, ConnectError::ClusterNode));
    cluster.primaries[2].run::<()>("CONFIG SET maxmemory-policy volatile-lru");
    assert!(matches!(refusal(&cluster.url()).await, ConnectError::Evicts { .. }));
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_server_that_can_lose_records_opens_only_when_that_is_accepted() {
    const MANAGED: &str = "user default on nopass ~* &* +@all -config";
    let cases: [(&[&str], bool, &str, Option<&str>); _] = [
        (DURABLE, false, "", None),
        (&[], false, "", Some("`appendonly yes`")),
        (&["appendonly yes"], false, "", Some("`ack_disk=true`")),
        (&["user default on nopass ~* +@all -info"], false, "", Some("eviction policy")),
        (DURABLE, true, "", Some("`ack_replicas`")),
        (DURABLE, true, "ack_replicas=1", None),
        (&[], true, "ack_replicas=1", Some("`appendonly yes`")),
        (&[MANAGED], true, "ack_replicas=1", None),
        (&[MANAGED], false, "", Some("`appendonly yes`")),
    ];
    for (settings, has_replica, parameters, mend) in cases {
        let server = Redis::start_with(settings);
        let _replica =
            has_replica.then(|| Redis::start_with(&[&format!("replicaof 127.0.0.1 {}", server.port())]));
        if has_replica {
            server.wait_for_replicas(1);
        }
        let url = format!("redis://127.0.0.1:{}?{parameters}", server.port());
        if let Some(mend) = mend {
            let message = refusal(&url).await.to_string();
            assert!(message.contains(mend) && message.contains("accept_data_loss=true"), "{message}");
        }
        redis_store(&with(&url, if mend.is_some() { "accept_data_loss=True" } else { "" })).await;
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn weak_persistence_that_is_accepted_is_a_warning() {
    let server = Redis::start_with(DURABLE);
    let warnings = async |parameters| redis_store(&with(&server.url(), parameters)).await.warnings().to_vec();
    assert_eq!(warnings("").await, []);
    assert_eq!(warnings("ack_replicas=1").await, [Warning::TooFewReplicas]);

    server.run::<()>("CONFIG SET appendfsync everysec");
    assert_eq!(warnings("").await, [Warning::LazySync]);
    assert_eq!(warnings("ack_disk=true").await, []);

    server.run::<()>("CONFIG SET appendonly no");
    assert_eq!(warnings("").await, [Warning::NoPersistence]);
    assert!(matches!(
        refusal(&with(&server.url(), "ack_disk=true")).await,
        ConnectError::NoDiskAcknowledgement
    ));
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn server_that_forbids_config_works_and_is_still_checked() {
    for forbid in ["rename-command CONFIG \"\"", "user default on nopass ~* +@all -config"] {
        let server = Redis::start_with(&[forbid, "appendonly yes"]);
        let store = redis_store(&server.url()).await;
        assert_eq!(store.warnings(), []);
        fill(&store, 1, || record("works")).await;

        let evicting = Redis::start_with(&[forbid, "maxmemory-policy volatile-lru"]);
        assert!(matches!(refusal(&evicting.url()).await, ConnectError::Evicts { .. }));
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn documented_permissions_are_enough() {
    let manual = include_str!("../../../docs/stores.md");
    let user = manual.lines().find(|line| line.starts_with("user seller on")).expect("the manual has an ACL");
    let server = Redis::start_with(&[user, "user default off", "appendonly yes", "appendfsync always"]);
    let url = format!("redis://seller:PASSWORD@127.0.0.1:{}?ack_disk=true", server.port());
    let store = redis_store(&url).await;
    assert_eq!(store.warnings(), []);
    x402_idempotency_testkit::conformance::check(store).await.unwrap();
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn server_that_forbids_info_is_a_warning() {
    let server = Redis::start_with(&["user default on nopass ~* +@all -config -info"]);
    assert_eq!(redis_store(&server.url()).await.warnings(), [Warning::EvictionUnknown]);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn replica_is_refused() {
    let server = Redis::start_with(&[&format!("replicaof 127.0.0.1 {}", free_port())]);
    assert!(matches!(refusal(&server.url()).await, ConnectError::Replica));
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn wrong_password_or_authority_is_refused_and_no_password_is_shown() {
    let tls = Tls::generate();
    let server = Redis::start_secured(&[], Some(&tls));
    assert!(!format!("{:?}", redis_store(&server.url()).await).contains(PASSWORD));

    let stranger = Tls::generate();
    let wrong_password = server.url().replace(PASSWORD, &format!("{PASSWORD}-2"));
    let wrong_authority = server.url().replace(&tls.file("ca.pem"), &stranger.file("ca.pem"));
    for (url, cause) in [(wrong_password, "password"), (wrong_authority, "certificate")] {
        let message = shown(&refusal(&url).await);
        assert!(message.contains(cause) && !message.contains(PASSWORD), "{message}");
    }
}

#[tokio::test]
async fn unreachable_server_is_an_error_that_shows_no_password() {
    let host = format!(":{PASSWORD}@127.0.0.1:{}", free_port());
    for url in [
        format!("redis://{host}"),
        format!("redis+cluster://{host}"),
        format!("redis+sentinel://{host}/main?sentinel_password={PASSWORD}"),
    ] {
        let error = refusal(&url).await;
        assert!(
            matches!(error, ConnectError::Unavailable { .. }) && !shown(&error).contains(PASSWORD),
            "{error}"
        );
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn unusable_settings_are_refused() {
    let server = Redis::start();
    for parameters in ["prefix=", "prefix={a}", "timeout_ms=0"] {
        let error = RedisStore::connect(&with(&server.url(), parameters)).await.unwrap_err();
        assert!(matches!(error, ConnectError::InvalidSettings { .. }), "{parameters}");
    }
    let connection = redis::Client::open(server.url()).unwrap().get_connection_manager().await.unwrap();
    let error = RedisStore::builder().ack_replicas(1).connect_with(connection).await.unwrap_err();
    assert!(error.to_string().contains("connect by URL"), "{error}");
}
