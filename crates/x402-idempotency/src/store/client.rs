use std::time::Duration;

use tokio::time::timeout;

use super::{
    contract::{Entry, Fetch, Store, StoreError},
    write::Write,
};
use crate::base::{Key, Throttle, Version, bounded, telemetry};

/// A store, with a timeout and telemetry on every call.
pub(crate) struct StoreClient {
    store: Box<dyn Store>,
    pub(crate) timeout: Duration,
    /// For a full store, and for any other failure.
    failures: [Throttle; 2],
}

impl StoreClient {
    pub(crate) fn new(store: impl Store) -> Self {
        Self { timeout: bounded(store.timeout()), store: Box::new(store), failures: Default::default() }
    }

    pub(crate) async fn insert(&self, key: &Key, write: Write) -> Result<Option<Entry>, StoreError> {
        self.call("insert", self.store.insert(key, write)).await
    }

    pub(crate) async fn get(&self, key: &Key, fetch: Fetch) -> Result<Option<Entry>, StoreError> {
        self.call("get", self.store.get(key, fetch)).await
    }

    pub(crate) async fn swap(&self, key: &Key, expected: Version, write: Write) -> Result<bool, StoreError> {
        self.call("swap", self.store.swap(key, expected, write)).await
    }

    pub(crate) async fn remove(&self, key: &Key, expected: Version) -> Result<bool, StoreError> {
        self.call("remove", self.store.remove(key, expected)).await
    }

    pub(crate) async fn age(&self) -> Result<Duration, StoreError> {
        self.call("age", self.store.age()).await
    }

    /// No buyer waits for a listing, so the store's own timeout bounds it.
    pub(crate) async fn list_open(&self, after: Option<&Key>, limit: usize) -> Result<Vec<Key>, StoreError> {
        self.store.list_open(after, limit).await
    }

    async fn call<T>(
        &self,
        operation: &'static str,
        call: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T, StoreError> {
        let result = telemetry::store_call(operation, timeout(self.timeout, call)).await;
        result
            .unwrap_or_else(|_| Err(StoreError::unavailable("it did not answer in time")))
            .inspect_err(|error| self.log(operation, error))
    }

    fn log(&self, operation: &'static str, error: &StoreError) {
        if let Some(failures) = self.failures[usize::from(matches!(error, StoreError::Full))].admit() {
            tracing::warn!(operation, %error, failures, "a store call failed");
        }
    }
}
