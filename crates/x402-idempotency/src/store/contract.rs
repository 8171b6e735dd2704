use std::time::Duration;

use async_trait::async_trait;
use auto_impl::auto_impl;
use bytes::Bytes;

use super::write::Write;
use crate::base::{BoxError, Key, Version};

/// A store's [timeout](Store::timeout), unless it has its own.
pub const USUAL_TIMEOUT: Duration = Duration::from_millis(1500);

/// Versioned records with compare-and-swap.
///
/// # What an implementation owes
///
/// - Each call on one key is atomic, and sees every write acknowledged before it began. A stale
///   read or a lost write can charge a buyer twice.
/// - A record stays until its own expiry, on the store's clock, or until it is removed. An expired
///   record is absent for every method. A response may go early; that costs a replay, never money.
/// - A write that arrives twice has one effect: finding the write's own version in place is success.
/// - An error is always a tolerable answer. The caller assumes that the write may have landed, or
///   may still land. It may also drop a call at any await.
#[async_trait]
#[auto_impl(Arc, Box)]
pub trait Store: Send + Sync + 'static {
    /// Writes the record if the key is absent and returns `None`. Otherwise changes nothing and
    /// returns what is there, with its response, even when the store is full.
    async fn insert(&self, key: &Key, write: Write) -> Result<Option<Entry>, StoreError>;

    /// Reads a record.
    async fn get(&self, key: &Key, fetch: Fetch) -> Result<Option<Entry>, StoreError>;

    /// Replaces the record if it is at `expected`. Returns `false` if it is absent or has moved on.
    ///
    /// A store that is filling up should refuse inserts well before it refuses swaps, so that
    /// purchases under way can finish.
    async fn swap(&self, key: &Key, expected: Version, write: Write) -> Result<bool, StoreError>;

    /// Removes the record and its response if the record is at `expected`. Returns `false` if it is
    /// absent or has moved on.
    async fn remove(&self, key: &Key, expected: Version) -> Result<bool, StoreError>;

    /// Lists, in ascending order, the first `limit` keys after `after` whose records are
    /// [open](Write::is_open). A shorter page is the last.
    ///
    /// A record that stays open throughout a listing must appear in it. Listing one that has just
    /// closed is tolerable, and costs a read.
    async fn list_open(&self, after: Option<&Key>, limit: usize) -> Result<Vec<Key>, StoreError>;

    /// How long ago this store was created or last wiped.
    ///
    /// Too short an answer is tolerable. Too long a one tells a buyer that a payment which the
    /// store has forgotten never happened.
    async fn age(&self) -> Result<Duration, StoreError>;

    /// How long one call to it, or to the ledger, may take. Past that the call is dropped, and the buyer gets 503.
    fn timeout(&self) -> Duration {
        USUAL_TIMEOUT
    }
}

/// A store whose records outlive the process, as those of `x402-idempotency-sql` and
/// `x402-idempotency-redis` do. A buyer's journal asks for one. [`MemoryStore`](super::MemoryStore) is not one.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not known to keep its records across a restart",
    note = "use `SqlStore` or `RedisStore`, or accept the risk with `Journal::volatile`"
)]
#[auto_impl(Arc, Box)]
pub trait DurableStore: Store {}

/// How much of an entry to read. A store must handle every variant, so none will be added.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fetch {
    /// The record alone.
    Record,
    /// The record and its response.
    WithResponse,
}

/// A record as a store holds it.
#[derive(Clone, derive_more::Debug)]
// The bytes can hold an identifier and paid content.
#[debug("Entry {{ version: {version:?}, age: {age:?}, .. }}")]
pub struct Entry {
    version: Version,
    record: Bytes,
    response: Option<Bytes>,
    age: Duration,
}

impl Entry {
    /// `age` is the time since the record's last write, on the store's clock. Leases run on it, so
    /// replicas need not agree on the time.
    pub fn new(version: Version, record: Bytes, response: Option<Bytes>, age: Duration) -> Self {
        Self { version, record, response, age }
    }

    /// The version of the last write.
    pub fn version(&self) -> Version {
        self.version
    }

    /// The record's bytes.
    pub fn record(&self) -> &Bytes {
        &self.record
    }

    /// The response's bytes, if it was asked for and is still there.
    pub fn response(&self) -> Option<&Bytes> {
        self.response.as_ref()
    }

    /// The time since the last write.
    pub fn age(&self) -> Duration {
        self.age
    }
}

/// Why a store call failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// There is no room. The write surely did not land.
    #[error("the store is full")]
    Full,
    /// Anything else. A write may have landed, or may still land.
    #[error("the store is unavailable: {0}")]
    Unavailable(BoxError),
}

impl StoreError {
    /// Wraps a driver's error.
    pub fn unavailable(source: impl Into<BoxError>) -> Self {
        Self::Unavailable(source.into())
    }
}
