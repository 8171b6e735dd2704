//! Bytes per purchase. Run with `--nocapture` for the figures in docs/performance.md.

use std::{sync::LazyLock, time::Duration};

use e2e::{
    process::eventually,
    seller::Seller,
    servers::{Postgres, Redis},
    wire,
};
use futures_util::{StreamExt, stream};
use sqlx::{PgPool, SqlitePool};
use x402_idempotency::store::{MemoryStore, Store};
use x402_idempotency_testkit::MockFacilitator;

use crate::support::{HOUR, fill, new_key, record, redis_store, response, sql_store, sqlite};

const PURCHASES: usize = 2000;
const RECORD_BYTES: usize = 610;
const RESPONSE_BYTES: usize = 1000;
const BINDING_BYTES: usize = 64;
const BUDGET: usize = 1024;
/// For the unused ends of SQL pages.
const SLACK: usize = 320;
/// Redis rounds a value of this size up to the next 128 bytes.
const ALLOCATOR_SLACK: usize = 128;

/// Bytes that no store can compress.
fn noise(length: usize) -> &'static [u8] {
    static NOISE: LazyLock<[u8; 2048]> = LazyLock::new(rand::random);
    &NOISE[..length]
}

/// Takes records through the writes of a guarded purchase.
async fn buy(store: &impl Store, count: usize, response_ttl: Duration) {
    let purchase = async |key| {
        let claim = record(noise(200)).with_ttl(HOUR);
        let settling = record(noise(1800)).open().with_response(response(noise(RESPONSE_BYTES), HOUR));
        let sent = response(noise(RESPONSE_BYTES), response_ttl);
        let paid = record(noise(RECORD_BYTES)).with_ttl(HOUR).with_response(sent);
        store.insert(&key, claim.clone()).await.unwrap();
        assert!(store.swap(&key, claim.version(), settling.clone()).await.unwrap());
        assert!(store.swap(&key, settling.version(), paid).await.unwrap());
    };
    stream::repeat_with(new_key).take(count).for_each_concurrent(16, purchase).await;
}

/// Measures growth in rounds, each followed by the store's housekeeping, as in a running store.
async fn measure(name: &str, store: &impl Store, slack: usize, used_bytes: impl AsyncFn() -> usize) {
    const ROUNDS: usize = 8;
    let mut per_purchase = Vec::new();
    for response_ttl in [HOUR, Duration::from_millis(1)] {
        buy(store, PURCHASES / ROUNDS, response_ttl).await;
        let before = used_bytes().await;
        let mut after = before;
        for _ in 0..ROUNDS {
            buy(store, PURCHASES / ROUNDS, response_ttl).await;
            after = used_bytes().await;
        }
        per_purchase.push(after.saturating_sub(before) / PURCHASES);
    }
    // The first lot fills the gaps that the purchases left.
    let bind = async || fill(store, PURCHASES, || record(noise(BINDING_BYTES)).with_ttl(HOUR)).await;
    bind().await;
    let before = used_bytes().await;
    bind().await;
    let binding = used_bytes().await.saturating_sub(before) / PURCHASES;

    let (whole, record_only) = (per_purchase[0], per_purchase[1]);
    println!(
        "{name}: {whole} bytes with the response, {record_only} once it has expired, {binding} a binding"
    );
    assert!((RECORD_BYTES..=BUDGET + slack).contains(&(whole - RESPONSE_BYTES)));
    assert!(record_only <= BUDGET);
}

#[tokio::test]
#[ignore = "needs Redis and Valkey"]
async fn redis_and_valkey_keep_a_purchase_in_about_a_kibibyte() {
    for (name, server) in [("Redis", Redis::start()), ("Valkey", Redis::start_valkey(&[]))] {
        let used_bytes = async || {
            tokio::time::sleep(Duration::from_millis(5)).await;
            // A scan removes the expired keys that it meets, which Redis otherwise does at leisure.
            server.run::<()>("SCAN 0 COUNT 1000000");
            let number = |field| server.info(field).parse::<usize>().unwrap();
            eventually("memory to be freed", async || {
                (number("lazyfree_pending_objects") == 0).then_some(())
            })
            .await;
            number("used_memory") - number("mem_clients_normal")
        };
        measure(name, &redis_store(&server.url()).await, ALLOCATOR_SLACK, used_bytes).await;
    }
}

#[tokio::test]
async fn sqlite_keeps_a_purchase_in_about_a_kibibyte() {
    let (_folder, url) = sqlite();
    let (store, pool) = (sql_store(&url).await, SqlitePool::connect(&url).await.unwrap());
    measure("SQLite", &store, SLACK, async || {
        store.remove_expired().await.unwrap();
        let size = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size";
        sqlx::query_scalar::<_, i64>(size).fetch_one(&pool).await.unwrap() as usize
    })
    .await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn postgres_keeps_a_purchase_in_about_a_kibibyte() {
    let server = Postgres::start();
    let (store, pool) = (sql_store(&server.url()).await, PgPool::connect(&server.url()).await.unwrap());
    measure("PostgreSQL", &store, SLACK, async || {
        store.remove_expired().await.unwrap();
        sqlx::raw_sql("VACUUM x402_records").execute(&pool).await.unwrap();
        let size = "SELECT pg_total_relation_size('x402_records')";
        sqlx::query_scalar::<_, i64>(size).fetch_one(&pool).await.unwrap() as usize
    })
    .await;
}

/// The unused end of a page is not counted here, since it depends on the length of the response.
async fn assert_rows_fit(name: &str, store: &impl Store, stored_bytes: impl AsyncFn() -> i64) {
    let before = stored_bytes().await;
    buy(store, PURCHASES, HOUR).await;
    let beyond = (stored_bytes().await - before) as usize / PURCHASES - RESPONSE_BYTES;
    println!("{name}: a row and its index entries are {beyond} bytes beyond the response");
    assert!((RECORD_BYTES..=BUDGET).contains(&beyond));
}

#[tokio::test]
async fn sqlite_row_and_index_entries_fit_in_a_kibibyte() {
    let (_folder, url) = sqlite();
    let (store, pool) = (sql_store(&url).await, SqlitePool::connect(&url).await.unwrap());
    let size = "SELECT sum(pgsize - unused) FROM dbstat";
    assert_rows_fit("SQLite", &store, async || sqlx::query_scalar(size).fetch_one(&pool).await.unwrap())
        .await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn postgres_row_and_index_entries_fit_in_a_kibibyte() {
    let server = Postgres::start();
    let (store, pool) = (sql_store(&server.url()).await, PgPool::connect(&server.url()).await.unwrap());
    assert_rows_fit("PostgreSQL", &store, async || {
        sqlx::raw_sql("REINDEX TABLE x402_records").execute(&pool).await.unwrap();
        let size = "SELECT sum(pg_column_size(stored.*)) + pg_indexes_size('x402_records') FROM x402_records AS stored";
        sqlx::query_scalar(size).fetch_one(&pool).await.unwrap()
    })
    .await;
}

#[tokio::test]
async fn memory_charges_a_record_at_most_a_kibibyte() {
    const ROOM: usize = 16 << 20;
    let (store, mut records) = (MemoryStore::with_budget(ROOM), 0);
    while store.insert(&new_key(), record(noise(RECORD_BYTES)).with_ttl(HOUR)).await.is_ok() {
        records += 1;
    }
    // Half is for responses, and a sixteenth of the rest is kept for purchases under way.
    let charged = ROOM / 2 / 16 * 15 / records;
    println!("Memory: {charged} bytes a record, {} of the budget", ROOM / records);
    assert!(charged <= BUDGET);
}

#[tokio::test]
async fn real_records_are_no_larger_than_those_measured() {
    let (_folder, url) = sqlite();
    let facilitator = MockFacilitator::new().serve().await.unwrap();
    let seller = Seller::start(facilitator.url(), &["--store", &url]).await;
    wire::assert_served(&seller.buyer().get("/paid", &wire::identifier()).await.unwrap(), "MISS");

    let pool = SqlitePool::connect(&url).await.unwrap();
    let sizes = "SELECT length(record) FROM x402_records WHERE expires_at IS NOT NULL ORDER BY expires_at";
    let [binding, paid]: [i64; 2] = eventually("the paid record", async || {
        sqlx::query_scalar(sizes).fetch_all(&pool).await.unwrap().try_into().ok()
    })
    .await;
    println!("a paid record is {paid} bytes, and a binding {binding}");
    assert!(paid as usize <= RECORD_BYTES && binding as usize <= BINDING_BYTES);
}
