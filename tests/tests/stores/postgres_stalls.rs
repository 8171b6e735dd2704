//! While PostgreSQL keeps statements waiting, the store takes at most twice its pool of connections.

use std::time::Duration;

use e2e::{
    process::eventually,
    servers::{PgBouncer, Postgres},
};
use futures_util::future::join_all;
use sqlx::{AssertSqlSafe, PgPool, postgres::PgPoolOptions, raw_sql};
use x402_idempotency::store::{Fetch, Store, Version};
use x402_idempotency_sql::SqlStore;

use crate::support::{assert_times_out, fill, new_key, record, sql_store, with};

const BRIEF: Duration = Duration::from_millis(200);

/// The test's own way in, which is not counted.
async fn observer(server: &Postgres) -> PgPool {
    PgPool::connect(&with(&server.url(), "application_name=observer")).await.unwrap()
}

async fn backends(observer: &PgPool, condition: &str) -> i64 {
    let count = format!(
        "SELECT count(*) FROM pg_stat_activity
         WHERE backend_type = 'client backend' AND application_name <> 'observer' AND {condition}"
    );
    sqlx::query_scalar(AssertSqlSafe(count)).fetch_one(observer).await.unwrap()
}

async fn assert_lock_is_ridden_out(server: &Postgres, store: &SqlStore) {
    let observer = observer(server).await;
    let (key, paid) = (new_key(), record("paid"));
    eventually("a write", async || store.insert(&key, paid.clone()).await.ok()).await;
    let mut lock = observer.begin().await.unwrap();
    raw_sql("LOCK TABLE x402_records").execute(&mut *lock).await.unwrap();

    let mut peak = 0;
    for _ in 0..15 {
        let reads = join_all([(); 10].map(|()| assert_times_out(store.get(&key, Fetch::Record))));
        let writes = [(); 10].map(|()| assert_times_out(store.swap(&key, Version::random(), record("next"))));
        tokio::join!(join_all(writes), reads);
        peak = peak.max(backends(&observer, "true").await);
    }
    println!("a pool of 10 took {peak} connections");
    assert!(peak <= 20, "a pool of 10 took {peak} connections");
    let are_cancelled = async || (backends(&observer, "wait_event_type = 'Lock'").await == 0).then_some(());
    eventually("the statements to be cancelled", are_cancelled).await;

    lock.rollback().await.unwrap();
    let entry = eventually("a read", async || store.get(&key, Fetch::Record).await.ok()).await;
    assert_eq!(entry.unwrap().version(), paid.version());
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn statements_behind_a_table_lock_are_cancelled() {
    let server = Postgres::start();
    let store = SqlStore::builder().timeout(BRIEF).connect(&server.url()).await.unwrap();
    assert_lock_is_ridden_out(&server, &store).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn statements_behind_a_table_lock_are_cancelled_on_the_callers_pool() {
    let server = Postgres::start();
    let pool = PgPoolOptions::new().max_connections(10).connect(&server.url()).await.unwrap();
    let store = SqlStore::builder().timeout(BRIEF).connect_postgres(pool).await.unwrap();
    assert_lock_is_ridden_out(&server, &store).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL and PgBouncer"]
async fn statements_behind_a_table_lock_are_cancelled_through_a_pooler() {
    let server = Postgres::start();
    let pooler = PgBouncer::start(&server, "transaction");
    let store = SqlStore::builder().timeout(BRIEF).connect(&pooler.url()).await.unwrap();
    assert_lock_is_ridden_out(&server, &store).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn commits_that_wait_for_a_lost_standby_do_not_pile_up() {
    let server = Postgres::start_with(&["synchronous_standby_names=*"]);
    let mut standby = server.start_standby();
    let observer = observer(&server).await;
    let store = SqlStore::builder().timeout(BRIEF).max_connections(2).connect(&server.url()).await.unwrap();
    let paid = new_key();
    eventually("a write", async || store.insert(&paid, record("paid")).await.ok()).await;

    standby.kill();
    for _ in 0..25 {
        let keys = [new_key(), new_key()];
        join_all(keys.iter().map(|key| assert_times_out(store.insert(key, record("new"))))).await;
    }
    let waiting = backends(&observer, "wait_event = 'SyncRep'").await;
    assert!((1..=2).contains(&waiting), "a pool of 2 left {waiting} commits waiting");
    eventually("a replay", async || store.insert(&paid, record("retry")).await.ok()).await.unwrap();

    standby.restart();
    eventually("writes to go on", async || store.insert(&new_key(), record("new")).await.ok()).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn cancelled_write_puts_no_record_in_the_servers_log() {
    let server = Postgres::start();
    let store = SqlStore::builder().timeout(BRIEF).connect(&server.url()).await.unwrap();
    let (key, claim) = (new_key(), record("claim"));
    sql_store(&server.url()).await.insert(&key, claim.clone()).await.unwrap();
    let mut lock = observer(&server).await.begin().await.unwrap();
    raw_sql("SELECT FROM x402_records FOR UPDATE").execute(&mut *lock).await.unwrap();

    let log = eventually("a write to be logged", async || {
        assert_times_out(store.swap(&key, claim.version(), record("a signed payment"))).await;
        Some(server.log()).filter(|log| log.contains("WHERE key ="))
    })
    .await;
    assert!(!log.contains("a signed payment") && !log.contains(&hex::encode("a signed payment")), "{log}");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn clean_up_may_take_longer_than_a_call() {
    let server = Postgres::start();
    fill(&sql_store(&server.url()).await, 1, || record("gone").with_ttl(Duration::from_millis(1))).await;
    let observer = observer(&server).await;
    let slow_deletion =
        "CREATE FUNCTION slow() RETURNS trigger AS 'BEGIN PERFORM pg_sleep(0.5); RETURN OLD; END' LANGUAGE plpgsql;
         CREATE TRIGGER slow BEFORE DELETE ON x402_records FOR EACH ROW EXECUTE FUNCTION slow()";
    raw_sql(slow_deletion).execute(&observer).await.unwrap();
    let store = SqlStore::builder().timeout(BRIEF).connect(&server.url()).await.unwrap();
    assert_eq!(store.remove_expired().await.unwrap(), 1);
}
