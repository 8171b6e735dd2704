//! The SQL store follows a promotion, and takes no answer from the former primary.

use e2e::{
    process::eventually,
    servers::{Endpoint, PASSWORD, Postgres},
};
use sqlx::{AssertSqlSafe, PgPool, postgres::PgPoolOptions, raw_sql};
use x402_idempotency::store::{Fetch, Store};
use x402_idempotency_sql::SqlStore;

use crate::{
    load::Load,
    support::{HOUR, fill, new_key, record, sql_store},
};

async fn primary_and_standby() -> (Postgres, Postgres, Endpoint) {
    let primary = Postgres::start_with(&["synchronous_standby_names=*"]);
    let (standby, endpoint) = (primary.start_standby(), Endpoint::start(&primary).await);
    (primary, standby, endpoint)
}

/// The old primary comes back as a standby that has heard nothing since.
fn fail_over(primary: &mut Postgres, standby: &Postgres) {
    primary.kill();
    standby.promote();
    primary.restart_as_standby();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn promotion_charges_once_although_the_name_moves_late() {
    let (mut primary, standby, endpoint) = primary_and_standby().await;
    let load = Load::open(&endpoint.url()).await;
    fail_over(&mut primary, &standby);
    load.expect_tries(32).await;
    endpoint.move_to(&standby);
    load.expect_service().await;
    load.audit().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn former_primary_gives_no_stale_read_and_keeps_no_connection() {
    let (mut primary, standby, endpoint) = primary_and_standby().await;
    let by_url = sql_store(&endpoint.url()).await;
    let pool = PgPool::connect(&endpoint.url()).await.unwrap();
    let on_pool = SqlStore::builder().timeout(HOUR).connect_postgres(pool).await.unwrap();
    fail_over(&mut primary, &standby);
    let (key, paid) = (new_key(), record("paid"));
    sql_store(&standby.url()).await.insert(&key, paid.clone()).await.unwrap();

    for store in [&by_url, &on_pool] {
        endpoint.move_to(&primary);
        eventually("a read to reach the standby", async || {
            let error = store.get(&key, Fetch::Record).await.expect_err("a standby's answer was taken");
            error.to_string().contains("standby").then_some(())
        })
        .await;
        let error = store.swap(&key, paid.version(), record("next")).await.unwrap_err();
        assert!(error.to_string().contains("read-only"), "{error}");

        endpoint.move_to(&standby);
        let found = eventually("a read", async || store.get(&key, Fetch::Record).await.ok()).await;
        assert_eq!(found.unwrap().version(), paid.version());
        eventually("a write", async || store.insert(&new_key(), record("new")).await.ok()).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn store_leaves_a_primary_that_was_fenced_while_alive() {
    let (primary, standby, endpoint) = primary_and_standby().await;
    let store = sql_store(&endpoint.url()).await;
    let (key, claim) = (new_key(), record("claim"));
    store.insert(&key, claim.clone()).await.unwrap();
    let administrator = PgPool::connect(&primary.url()).await.unwrap();
    for fence in ["ALTER SYSTEM SET default_transaction_read_only = on", "SELECT pg_reload_conf()"] {
        raw_sql(fence).execute(&administrator).await.unwrap();
    }
    eventually("the fence to stop reads", async || store.get(&key, Fetch::Record).await.err()).await;
    assert!(store.swap(&key, claim.version(), record("fenced")).await.is_err());

    standby.promote();
    endpoint.move_to(&standby);
    let paid = record("paid");
    assert!(eventually("a write", async || store.swap(&key, claim.version(), paid.clone()).await.ok()).await);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn connection_that_goes_silent_on_its_way_back_to_the_pool_frees_its_place() {
    let server = Postgres::start();
    let endpoint = Endpoint::start(&server).await;
    let pool = PgPoolOptions::new().max_connections(1).test_before_acquire(false);
    let store =
        SqlStore::builder().connect_postgres(pool.connect_lazy(&endpoint.url()).unwrap()).await.unwrap();
    eventually("a read", async || store.age().await.ok()).await;

    endpoint.lose_next_ping();
    eventually("the pool to ping", async || {
        _ = store.age().await;
        endpoint.has_lost_ping().then_some(())
    })
    .await;
    eventually("a new connection", async || store.age().await.ok()).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn role_that_is_read_only_from_the_start_can_look() {
    let server = Postgres::start();
    let keys = fill(&sql_store(&server.url()).await, 1, || record("open").open()).await;
    let role = format!(
        "CREATE ROLE auditor LOGIN PASSWORD '{PASSWORD}'; GRANT SELECT ON ALL TABLES IN SCHEMA public TO auditor;
         ALTER ROLE auditor SET default_transaction_read_only = on"
    );
    raw_sql(AssertSqlSafe(role)).execute(&PgPool::connect(&server.url()).await.unwrap()).await.unwrap();
    let store = sql_store(&server.url().replace("seller:", "auditor:")).await;
    assert_eq!(store.list_open(None, 10).await.unwrap(), keys);
}
