use std::{sync::Mutex, time::Duration};

use x402_idempotency::{
    async_trait,
    store::{Entry, Fetch, Key, MemoryStore, Store, StoreError, Version, Write},
};

/// A memory store that knows all its keys.
#[derive(Default)]
pub struct Listed {
    memory: MemoryStore,
    pub keys: Mutex<Vec<Key>>,
}

#[async_trait]
impl Store for Listed {
    async fn insert(&self, key: &Key, write: Write) -> Result<Option<Entry>, StoreError> {
        self.keys.lock().unwrap().push(*key);
        self.memory.insert(key, write).await
    }

    async fn get(&self, key: &Key, fetch: Fetch) -> Result<Option<Entry>, StoreError> {
        self.memory.get(key, fetch).await
    }

    async fn swap(&self, key: &Key, expected: Version, write: Write) -> Result<bool, StoreError> {
        self.memory.swap(key, expected, write).await
    }

    async fn remove(&self, key: &Key, expected: Version) -> Result<bool, StoreError> {
        self.memory.remove(key, expected).await
    }

    async fn list_open(&self, after: Option<&Key>, limit: usize) -> Result<Vec<Key>, StoreError> {
        self.memory.list_open(after, limit).await
    }

    async fn age(&self) -> Result<Duration, StoreError> {
        self.memory.age().await
    }
}
