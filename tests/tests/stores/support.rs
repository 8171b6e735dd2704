//! What the store tests share.

use std::time::{Duration, Instant};

use bytes::Bytes;
use e2e::process::{PATIENCE, eventually};
use futures_util::{StreamExt, stream};
use tempfile::TempDir;
use x402_idempotency::store::{Fetch, Key, ResponseWrite, Store, StoreError, Version, Write};
use x402_idempotency_redis::RedisStore;
use x402_idempotency_sql::SqlStore;

pub const HOUR: Duration = Duration::from_secs(3600);
/// Keeps a loaded machine from failing a test that is not about timeouts.
pub const UNHURRIED: &str = "timeout_ms=30000";

pub fn with(url: &str, parameters: &str) -> String {
    format!("{url}{}{parameters}", if url.contains('?') { '&' } else { '?' })
}

pub async fn redis_store(url: &str) -> RedisStore {
    RedisStore::connect(&with(url, UNHURRIED)).await.unwrap()
}

pub async fn sql_store(url: &str) -> SqlStore {
    SqlStore::connect(&with(url, UNHURRIED)).await.unwrap()
}

/// A folder, and the URL of a SQLite file in it that does not exist yet.
pub fn sqlite() -> (TempDir, String) {
    let folder = tempfile::tempdir().unwrap();
    let url = format!("sqlite://{}/store.db", folder.path().display());
    (folder, url)
}

pub fn new_key() -> Key {
    Key::from_bytes(rand::random())
}

/// A record that never expires.
pub fn record(bytes: impl Into<Bytes>) -> Write {
    Write::new(Version::random(), bytes.into())
}

pub fn response(bytes: impl Into<Bytes>, ttl: Duration) -> ResponseWrite {
    ResponseWrite::Put(bytes.into(), ttl)
}

/// All that a program could print of an error.
pub fn shown(error: &(impl std::error::Error + ?Sized)) -> String {
    format!("{error} {error:?}")
}

/// Writes `count` records, many at a time.
pub async fn fill(store: &impl Store, count: usize, write: impl Fn() -> Write) -> Vec<Key> {
    let put = async |key: Key| {
        assert!(store.insert(&key, write()).await.unwrap().is_none());
        key
    };
    stream::repeat_with(new_key).take(count).map(put).buffer_unordered(32).collect().await
}

/// Asserts that a call fails by the store's own timeout, and does not hang.
pub async fn assert_times_out<T: std::fmt::Debug>(call: impl Future<Output = Result<T, StoreError>>) {
    let error = tokio::time::timeout(PATIENCE, call).await.expect("the call hung").unwrap_err();
    assert!(error.to_string().contains("did not answer within"), "{error}");
}

/// Asserts that two stores on one server share nothing.
pub async fn assert_apart(one: &impl Store, other: &impl Store) {
    let key = fill(one, 1, || record("one").open()).await[0];
    assert!(other.list_open(None, 10).await.unwrap().is_empty());
    assert!(other.insert(&key, record("other")).await.unwrap().is_none());
    assert_eq!(one.get(&key, Fetch::Record).await.unwrap().unwrap().record(), "one");
}

/// Asserts that a store's age grows, and starts again after `wipe`.
pub async fn assert_wipe_resets_age(store: &impl Store, wipe: impl Future<Output = ()>) {
    let aged = async || (store.age().await.unwrap() > Duration::from_secs(1)).then_some(());
    eventually("the store to age", aged).await;
    let wiped = Instant::now();
    wipe.await;
    assert!(store.age().await.unwrap() <= wiped.elapsed());
    eventually("the store to age again", aged).await;
}
