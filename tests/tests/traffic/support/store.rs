//! A memory store that a test can slow down, break and look into.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use x402_idempotency::{
    async_trait,
    store::{Entry, Fetch, Key, MemoryStore, ResponseWrite, Store, StoreError, Version, Write},
};

#[derive(Clone, Default)]
pub struct Spy {
    store: MemoryStore,
    swap_takes: Duration,
    writes: Arc<Mutex<Vec<Write>>>,
    reads: Arc<AtomicUsize>,
    fails_reads: Arc<AtomicBool>,
}

impl Spy {
    pub fn with_slow_swaps(swap_takes: Duration) -> Self {
        Self { swap_takes, ..Self::default() }
    }

    pub fn fail_reads(&self, fails: bool) {
        self.fails_reads.store(fails, Relaxed);
    }

    pub fn reads(&self) -> usize {
        self.reads.load(Relaxed)
    }

    /// Its reads, inserts and swaps so far.
    pub fn calls(&self) -> usize {
        self.reads() + self.writes.lock().unwrap().len()
    }

    /// Whether any record or response that was ever written has this text.
    pub fn was_given(&self, text: &str) -> bool {
        let has = |bytes: &[u8]| String::from_utf8_lossy(bytes).contains(text);
        self.writes.lock().unwrap().iter().any(|write| {
            has(write.record())
                || matches!(write.response(), ResponseWrite::Put(response, _) if has(response))
        })
    }
}

#[async_trait]
impl Store for Spy {
    async fn insert(&self, key: &Key, write: Write) -> Result<Option<Entry>, StoreError> {
        self.writes.lock().unwrap().push(write.clone());
        self.store.insert(key, write).await
    }

    async fn get(&self, key: &Key, fetch: Fetch) -> Result<Option<Entry>, StoreError> {
        self.reads.fetch_add(1, Relaxed);
        if self.fails_reads.load(Relaxed) {
            return Err(StoreError::unavailable("the test broke it"));
        }
        self.store.get(key, fetch).await
    }

    async fn swap(&self, key: &Key, expected: Version, write: Write) -> Result<bool, StoreError> {
        self.writes.lock().unwrap().push(write.clone());
        tokio::time::sleep(self.swap_takes).await;
        self.store.swap(key, expected, write).await
    }

    async fn remove(&self, key: &Key, expected: Version) -> Result<bool, StoreError> {
        self.store.remove(key, expected).await
    }

    async fn list_open(&self, after: Option<&Key>, limit: usize) -> Result<Vec<Key>, StoreError> {
        self.store.list_open(after, limit).await
    }

    async fn age(&self) -> Result<Duration, StoreError> {
        self.store.age().await
    }
}
