//! Every store passes the conformance suite, in every deployment.

use e2e::servers::{Cluster, DURABLE, Postgres, Redis, Sentinel, Tls};
use x402_idempotency::store::MemoryStore;
use x402_idempotency_redis::RedisStore;
use x402_idempotency_sql::SqlStore;
use x402_idempotency_testkit::conformance::{check, check_full};

use crate::support::{fill, record, redis_store, sql_store, sqlite, with};

const AMPLE: std::time::Duration = std::time::Duration::from_secs(30);

#[tokio::test(flavor = "multi_thread")]
async fn memory_conforms() {
    check(MemoryStore::default()).await.unwrap();
    check_full(MemoryStore::with_budget(1 << 20)).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn sqlite_conforms() {
    let (_folder, url) = sqlite();
    check(sql_store(&url).await).await.unwrap();
    let (_folder, url) = sqlite();
    check_full(sql_store(&with(&url, "max_bytes=1000000")).await).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn sqlite_conforms_on_the_callers_pool() {
    let (_folder, url) = sqlite();
    let pool = sqlx::SqlitePool::connect(&with(&url, "mode=rwc")).await.unwrap();
    check(SqlStore::builder().timeout(AMPLE).connect_sqlite(pool).await.unwrap()).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn postgres_conforms_by_url_and_on_the_callers_pool() {
    let server = Postgres::start();
    check(sql_store(&server.url()).await).await.unwrap();
    let pool = sqlx::PgPool::connect(&server.url()).await.unwrap();
    check(SqlStore::builder().table("order").timeout(AMPLE).connect_postgres(pool).await.unwrap())
        .await
        .unwrap();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis and Valkey"]
async fn redis_and_valkey_conform() {
    for server in [Redis::start(), Redis::start_valkey(&[])] {
        check(redis_store(&server.url()).await).await.unwrap();
        let used: usize = server.info("used_memory").parse().unwrap();
        server.run::<()>(&format!("CONFIG SET maxmemory {}", used + 3_000_000));
        check_full(redis_store(&server.url()).await).await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn redis_conforms_with_tls_and_disk_acknowledgement() {
    let server = Redis::start_secured(DURABLE, Some(&Tls::generate()));
    check(redis_store(&with(&server.url(), "ack_disk=true")).await).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn redis_conforms_on_the_callers_resp3_connection() {
    let server = Redis::start();
    let client = redis::Client::open(with(&server.url(), "protocol=resp3")).unwrap();
    let patient = redis::aio::ConnectionManagerConfig::new().set_response_timeout(None);
    let connection = client.get_connection_manager_with_config(patient).await.unwrap();
    check(
        RedisStore::builder().timeout(AMPLE).accept_data_loss(true).connect_with(connection).await.unwrap(),
    )
    .await
    .unwrap();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn sentinel_conforms_with_tls_and_replica_acknowledgement() {
    let servers = Sentinel::start(Some(&Tls::generate()));
    check(redis_store(&with(&servers.url(), "ack_replicas=1")).await).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn cluster_conforms_with_tls_and_replica_acknowledgement() {
    let cluster = Cluster::start(Some(&Tls::generate()));
    let store = redis_store(&with(&cluster.url(), "ack_replicas=1")).await;
    cluster.primaries.iter().for_each(|primary| primary.run("CONFIG RESETSTAT"));
    check(store.clone()).await.unwrap();
    // The suite alone makes too few durable writes to be sure of reaching every primary.
    fill(&store, 100, || record("claim").durable()).await;
    for primary in &cluster.primaries {
        assert_ne!(primary.info("cmdstat_wait"), "", "each primary took a share of the writes");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn cluster_conforms_on_the_callers_connection() {
    let cluster = Cluster::start(None);
    let client = redis::cluster::ClusterClient::new([cluster.primaries[0].url()]).unwrap();
    let connection = client.get_async_connection().await.unwrap();
    check(
        RedisStore::builder().timeout(AMPLE).accept_data_loss(true).connect_with(connection).await.unwrap(),
    )
    .await
    .unwrap();
}
