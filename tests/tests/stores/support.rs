//! What the store tests share.

use std::time::Duration;

use bytes::Bytes;
use tempfile::TempDir;
use x402_idempotency::store::{Key, ResponseWrite, Version, Write};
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
