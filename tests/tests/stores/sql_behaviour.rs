//! The SQL store when rows expire, disks fill and locks are held.

use std::time::Duration;

use e2e::{
    process::eventually,
    servers::{Endpoint, Postgres},
};
use futures_util::future::join_all;
use sqlx::{PgPool, SqlitePool, sqlite::SqliteConnectOptions};
use x402_idempotency::store::{Fetch, Store, StoreError};
use x402_idempotency_sql::SqlStore;

use crate::support::{
    HOUR, assert_apart, assert_times_out, assert_wipe_resets_age, fill, new_key, record, response, sql_store,
    sqlite, with,
};

const COUNT: &str = "SELECT count(*), count(response) FROM x402_records WHERE length(key) > 0";

/// More rows than one batch, of each kind.
async fn assert_only_the_expired_go(store: &SqlStore, count: impl AsyncFn() -> (i64, i64)) {
    let brief = Duration::from_millis(1);
    fill(store, 450, || record("gone").with_ttl(brief).with_response(response("answer", HOUR))).await;
    let unresolved =
        fill(store, 450, || record("stays").open().with_response(response("staged", brief))).await;
    fill(store, 3, || record("paid").with_ttl(HOUR).with_response(response("answer", HOUR))).await;
    let before = store.get(&unresolved[0], Fetch::Record).await.unwrap().unwrap();
    tokio::time::sleep(brief * 5).await;

    store.remove_expired().await.unwrap();
    eventually("expired rows to go", async || (count().await == (453, 3)).then_some(())).await;
    let after = store.get(&unresolved[0], Fetch::Record).await.unwrap().unwrap();
    assert_eq!((after.version(), after.record()), (before.version(), before.record()));
    assert!(after.age() > before.age());
    assert_eq!(store.list_open(None, 1000).await.unwrap().len(), 450);

    fill(store, 1, || record("gone unasked").with_ttl(brief)).await;
    eventually("the store to clean up by itself", async || (count().await == (453, 3)).then_some(())).await;
}

#[tokio::test]
async fn sqlite_removes_only_expired_rows() {
    let (_folder, url) = sqlite();
    let (store, pool) = (sql_store(&url).await, SqlitePool::connect(&url).await.unwrap());
    assert_only_the_expired_go(&store, async || sqlx::query_as(COUNT).fetch_one(&pool).await.unwrap()).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn postgres_removes_only_expired_rows() {
    let server = Postgres::start();
    let (store, pool) = (sql_store(&server.url()).await, PgPool::connect(&server.url()).await.unwrap());
    assert_only_the_expired_go(&store, async || sqlx::query_as(COUNT).fetch_one(&pool).await.unwrap()).await;
}

async fn sqlite_on_a_small_disk() -> (tempfile::TempDir, SqlStore) {
    let (folder, url) = sqlite();
    let options: SqliteConnectOptions = with(&url, "mode=rwc").parse().unwrap();
    let pool = SqlitePool::connect_lazy_with(options.pragma("max_page_count", "100"));
    (folder, SqlStore::builder().timeout(HOUR).connect_sqlite(pool).await.unwrap())
}

#[tokio::test]
async fn sqlite_write_that_finds_the_disk_full_spoils_no_other() {
    let (_folder, store) = sqlite_on_a_small_disk().await;

    let is_huge = |place: usize| place % 5 == 2;
    let keys: Vec<_> = (0..40).map(|_| new_key()).collect();
    let outcomes =
        join_all(keys.iter().enumerate().map(|(place, key)| {
            store.insert(key, record(vec![0; if is_huge(place) { 1 << 20 } else { 10 }]))
        }))
        .await;
    for (place, outcome) in outcomes.into_iter().enumerate() {
        match outcome {
            Err(StoreError::Full) => assert!(is_huge(place)),
            other => assert!(other.unwrap().is_none() && !is_huge(place)),
        }
        assert_eq!(store.get(&keys[place], Fetch::Record).await.unwrap().is_none(), is_huge(place));
    }
}

#[tokio::test]
async fn sqlite_swap_that_finds_the_disk_full_says_so_and_keeps_the_record() {
    let (_folder, store) = sqlite_on_a_small_disk().await;
    let (key, first) = (new_key(), record("small"));
    store.insert(&key, first.clone()).await.unwrap();
    let outcome = store.swap(&key, first.version(), record(vec![0; 1 << 20])).await;
    assert!(matches!(outcome, Err(StoreError::Full)), "{outcome:?}");
    assert!(store.swap(&key, first.version(), record("still small")).await.unwrap());
}

#[tokio::test]
async fn sqlite_passes_max_bytes_by_no_more_than_the_manual_says() {
    const KIB: u64 = 1024;
    const LIMIT: u64 = 256 * KIB;
    const UNDER_WAY: u64 = 40;
    const RESPONSE: u64 = 1024 * KIB;
    let (folder, url) = sqlite();
    let store = sql_store(&with(&url, &format!("max_bytes={LIMIT}"))).await;
    let claim = record(vec![1; 200]).with_ttl(HOUR);
    let admitted = fill(&store, UNDER_WAY as usize, || claim.clone()).await;
    while store.insert(&new_key(), record(vec![1; 8000])).await.is_ok() {}

    let with_response = |record_bytes| {
        record(vec![1; record_bytes]).with_response(response(vec![2; RESPONSE as usize], HOUR))
    };
    let (settling, paid) = (with_response(1800).open(), with_response(600).with_ttl(HOUR));
    for (from, to) in [(&claim, &settling), (&settling, &paid)] {
        let swaps = join_all(admitted.iter().map(|key| store.swap(key, from.version(), to.clone()))).await;
        assert!(swaps.into_iter().all(Result::unwrap));
    }
    assert!(matches!(store.insert(&new_key(), record("new")).await, Err(StoreError::Full)));

    let size = |name| std::fs::metadata(folder.path().join(name)).unwrap().len();
    let (past, log) = (size("store.db") - LIMIT, size("store.db-wal"));
    println!("{UNDER_WAY} purchases took the file {past} bytes past the limit, and the log has {log}");
    let allowance = (UNDER_WAY + 1) * (RESPONSE + 32 * KIB);
    assert!((UNDER_WAY * RESPONSE / 2..=allowance).contains(&past));
    assert!(log <= allowance + 16 * 1024 * KIB);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn postgres_with_a_full_disk_says_so_and_still_replays() {
    let server = Postgres::start();
    let (store, pool) = (sql_store(&server.url()).await, PgPool::connect(&server.url()).await.unwrap());
    let paid = fill(&store, 1, || record("paid")).await[0];
    let fail_like_a_full_disk =
        "CREATE FUNCTION no_room() RETURNS trigger AS 'BEGIN RAISE disk_full; END' LANGUAGE plpgsql;
         CREATE TRIGGER no_room BEFORE INSERT ON x402_records EXECUTE FUNCTION no_room()";
    sqlx::raw_sql(fail_like_a_full_disk).execute(&pool).await.unwrap();
    assert!(matches!(store.insert(&new_key(), record("new")).await, Err(StoreError::Full)));
    assert!(store.insert(&paid, record("retry")).await.unwrap().is_some());
}

#[tokio::test]
async fn sqlite_write_behind_a_lock_times_out_while_replays_go_on() {
    let (_folder, url) = sqlite();
    let paid = fill(&sql_store(&url).await, 1, || record("paid")).await[0];
    let store = SqlStore::connect(&with(&url, "timeout_ms=300")).await.unwrap();
    let lock = SqlitePool::connect(&url).await.unwrap().begin_with("BEGIN IMMEDIATE").await.unwrap();
    assert_times_out(store.insert(&new_key(), record("new"))).await;
    eventually("a replay", async || store.insert(&paid, record("retry")).await.ok()).await.unwrap();
    lock.rollback().await.unwrap();
    eventually("writes to go on", async || store.insert(&new_key(), record("new")).await.ok()).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn postgres_call_that_hangs_times_out_and_frees_its_place_in_the_pool() {
    let server = Postgres::start();
    let (key, write) = (new_key(), record("locked"));
    sql_store(&server.url()).await.insert(&key, write.clone()).await.unwrap();
    let store = SqlStore::connect(&with(&server.url(), "timeout_ms=1000&max_connections=1")).await.unwrap();
    let mut lock = PgPool::connect(&server.url()).await.unwrap().begin().await.unwrap();
    sqlx::query("SELECT FROM x402_records FOR UPDATE").execute(&mut *lock).await.unwrap();

    assert_times_out(store.remove(&key, write.version())).await;
    eventually("a read", async || store.get(&key, Fetch::Record).await.ok()).await.unwrap();
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn postgres_that_is_slower_to_connect_to_than_the_timeout_still_serves() {
    let server = Postgres::start_with(&["post_auth_delay=1"]);
    let store = SqlStore::connect(&with(&server.url(), "timeout_ms=500&max_connections=1")).await.unwrap();
    let drop_others = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
                       WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()";
    sqlx::query(drop_others).execute(&PgPool::connect(&server.url()).await.unwrap()).await.unwrap();
    eventually("the connection to be missed", async || store.age().await.err()).await;
    eventually("a new connection", async || store.age().await.ok()).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn postgres_read_takes_one_round_trip_and_a_write_four() {
    let server = Postgres::start();
    let endpoint = Endpoint::start(&server).await;
    let store = sql_store(&with(&endpoint.url(), "max_connections=1")).await;
    // The store's clean-up can add to any one count.
    let mut fewest = [usize::MAX; 4];
    for _ in 0..3 {
        let (key, claim, start) = (new_key(), record("claim"), endpoint.requests());
        assert!(store.insert(&key, claim.clone()).await.unwrap().is_none());
        let inserted = endpoint.requests();
        assert!(store.swap(&key, claim.version(), record("paid")).await.unwrap());
        let swapped = endpoint.requests();
        assert!(store.insert(&key, record("retry")).await.unwrap().is_some());
        let replayed = endpoint.requests();
        assert!(store.insert(&new_key(), record("binding").likely_new()).await.unwrap().is_none());
        let counts =
            [inserted - start, swapped - inserted, replayed - swapped, endpoint.requests() - replayed];
        fewest = std::array::from_fn(|call| fewest[call].min(counts[call]));
    }
    assert_eq!(fewest, [1 + 4, 4, 1, 4], "a claim, a swap, a replay and a binding");
}

#[tokio::test]
async fn tables_keep_stores_apart() {
    let (_folder, url) = sqlite();
    assert_apart(&sql_store(&url).await, &sql_store(&with(&url, "table=buyer")).await).await;
}

#[tokio::test]
async fn emptying_the_table_resets_the_age() {
    let (_folder, url) = sqlite();
    let (store, pool) = (sql_store(&url).await, SqlitePool::connect(&url).await.unwrap());
    assert_wipe_resets_age(&store, async {
        _ = sqlx::query("DELETE FROM x402_records").execute(&pool).await.unwrap()
    })
    .await;
}
