//! A store whose swaps fail on request.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex},
    time::Duration,
};

use async_trait::async_trait;
use x402_idempotency::store::{Entry, Fetch, Key, MemoryStore, Store, StoreError, Version, Write};

#[derive(Clone, Copy)]
pub enum Swap {
    Works,
    Fails,
    LandsButFails,
}

#[derive(Default)]
pub struct FlakyStore {
    store: Mutex<Arc<MemoryStore>>,
    swaps: Mutex<VecDeque<Swap>>,
    inserted: Mutex<Vec<Key>>,
}

impl FlakyStore {
    /// Sets what the next swaps do. A purchase's first saves its payment, and its second ends the turn.
    pub fn plan(&self, swaps: impl IntoIterator<Item = Swap>) {
        *self.swaps.lock().unwrap() = swaps.into_iter().collect();
    }

    pub fn is_untouched(&self) -> bool {
        self.inserted.lock().unwrap().is_empty()
    }

    pub fn wipe(&self) {
        *self.store.lock().unwrap() = Arc::default();
    }

    /// Flips a bit in the first record that was inserted, and returns its key.
    pub async fn damage(&self, byte: usize) -> Key {
        let key = self.inserted.lock().unwrap()[0];
        let entry = self.get(&key, Fetch::Record).await.unwrap().unwrap();
        let mut bytes = entry.record().to_vec();
        bytes[byte] ^= 1;
        let write = Write::new(Version::random(), bytes.into()).open();
        assert!(self.inner().swap(&key, entry.version(), write).await.unwrap());
        key
    }

    fn inner(&self) -> Arc<MemoryStore> {
        self.store.lock().unwrap().clone()
    }
}

#[async_trait]
impl Store for FlakyStore {
    async fn insert(&self, key: &Key, write: Write) -> Result<Option<Entry>, StoreError> {
        self.inserted.lock().unwrap().push(*key);
        self.inner().insert(key, write).await
    }

    async fn swap(&self, key: &Key, expected: Version, write: Write) -> Result<bool, StoreError> {
        assert!(write.is_durable());
        let plan = self.swaps.lock().unwrap().pop_front();
        match plan.unwrap_or(Swap::Works) {
            Swap::Works => return self.inner().swap(key, expected, write).await,
            Swap::LandsButFails => assert!(self.inner().swap(key, expected, write).await?),
            Swap::Fails => {}
        }
        Err(StoreError::unavailable("the connection broke"))
    }

    async fn get(&self, key: &Key, fetch: Fetch) -> Result<Option<Entry>, StoreError> {
        let entry = self.inner().get(key, fetch).await;
        // Lets concurrent calls all read before any writes.
        tokio::task::yield_now().await;
        entry
    }

    async fn remove(&self, _: &Key, _: Version) -> Result<bool, StoreError> {
        panic!("a journal removes nothing")
    }

    async fn list_open(&self, after: Option<&Key>, limit: usize) -> Result<Vec<Key>, StoreError> {
        self.inner().list_open(after, limit).await
    }

    async fn age(&self) -> Result<Duration, StoreError> {
        self.inner().age().await
    }
}
