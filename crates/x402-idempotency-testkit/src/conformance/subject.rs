//! What the checks share.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::future::join_all;
use x402_idempotency::{
    BoxError,
    store::{Entry, Fetch, Key, ResponseWrite, Store, Version, Write},
};

pub(super) type Outcome<T = ()> = Result<T, BoxError>;

/// Longer than any check.
pub(super) const LONG: Duration = Duration::from_secs(600);

/// The store under test.
#[derive(Clone, derive_more::Deref)]
#[deref(forward)]
pub(super) struct Subject(pub(super) Arc<dyn Store>);

impl Subject {
    /// Inserts under a new key.
    pub(super) async fn put(&self, write: &Write) -> Outcome<Key> {
        let key = new_key();
        self.put_at(&key, write).await?;
        Ok(key)
    }

    pub(super) async fn put_at(&self, key: &Key, write: &Write) -> Outcome {
        require(self.insert(key, write.clone()).await?.is_none(), "an insert found a record under a free key")
    }

    /// Swaps, where that must succeed.
    pub(super) async fn replace(&self, key: &Key, current: &Write, next: &Write) -> Outcome {
        require(
            self.swap(key, current.version(), next.clone()).await?,
            "a swap at the current version was refused",
        )
    }

    /// Removes, where that must succeed.
    pub(super) async fn discard(&self, key: &Key, current: &Write) -> Outcome {
        require(self.remove(key, current.version()).await?, "a removal at the current version was refused")
    }

    pub(super) async fn read(&self, key: &Key) -> Outcome<Option<Entry>> {
        Ok(self.get(key, Fetch::WithResponse).await?)
    }

    /// Requires that `key` holds the record of `write`, with `response`.
    pub(super) async fn expect(
        &self,
        key: &Key,
        write: &Write,
        response: Option<&[u8]>,
        when: &str,
    ) -> Outcome {
        compare(self.read(key).await?, write, response, when)
    }

    /// Every open key, read `limit` at a time.
    pub(super) async fn listed(&self, limit: usize) -> Outcome<Vec<Key>> {
        let mut keys: Vec<Key> = Vec::new();
        loop {
            let page = self.list_open(keys.last(), limit).await?;
            require(page.len() <= limit, "a page was longer than its limit")?;
            keys.extend(&page);
            require(keys.is_sorted_by(|a, b| a < b), "listed keys were repeated or out of order")?;
            if page.len() < limit {
                return Ok(keys);
            }
        }
    }
}

pub(super) fn compare(found: Option<Entry>, write: &Write, response: Option<&[u8]>, when: &str) -> Outcome {
    let fault = match found {
        None => "the record was absent",
        Some(entry) if entry.version() != write.version() => "the record had another version",
        Some(entry) if entry.record() != write.record() => "the record had other bytes",
        Some(entry) => match (entry.response(), response) {
            (None, Some(_)) => "the response was absent",
            (Some(_), None) => "there was a response",
            (Some(found), Some(expected)) if found != expected => "the response had other bytes",
            _ => return Ok(()),
        },
    };
    Err(format!("{when}, {fault}").into())
}

pub(super) fn require(holds: bool, otherwise: &str) -> Outcome {
    if holds { Ok(()) } else { Err(otherwise.into()) }
}

pub(super) fn new_key() -> Key {
    Key::from_bytes(rand::random())
}

/// A write with a new version, which expires long after the checks.
pub(super) fn record(bytes: impl AsRef<[u8]>) -> Write {
    Write::new(Version::random(), Bytes::copy_from_slice(bytes.as_ref())).with_ttl(LONG)
}

pub(super) fn response(bytes: impl AsRef<[u8]>) -> ResponseWrite {
    ResponseWrite::Put(Bytes::copy_from_slice(bytes.as_ref()), LONG)
}

/// Runs each on a task of its own.
pub(super) async fn together<T: Send + 'static>(
    tasks: impl Iterator<Item = impl Future<Output = Outcome<T>> + Send + 'static>,
) -> Outcome<Vec<T>> {
    join_all(tasks.map(tokio::spawn)).await.into_iter().map(|joined| joined?).collect()
}
