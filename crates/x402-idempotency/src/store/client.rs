use std::{
    any::Any,
    future::{Ready, ready},
    time::Duration,
};

use futures_util::future::{BoxFuture, Either};

use super::{
    contract::{Entry, Fetch, Store, StoreError},
    memory::MemoryStore,
    write::Write,
};
use crate::base::{Key, Version, telemetry, within};

/// A store, with a timeout and telemetry on every call.
pub(crate) struct StoreClient {
    store: Box<dyn Store>,
    /// The same store, if it is the one that answers at once, and so needs no box and no timer.
    memory: Option<MemoryStore>,
    pub(crate) timeout: Duration,
}

/// The methods return this rather than being `async`, which would keep a second copy of their arguments.
pub(crate) trait Call<T>: Future<Output = Result<T, StoreError>> + Send {}

impl<T, F: Future<Output = Result<T, StoreError>> + Send> Call<T> for F {}

impl StoreClient {
    pub(crate) fn new(store: impl Store, timeout: Duration) -> Self {
        let memory = (&store as &dyn Any).downcast_ref().cloned();
        Self { store: Box::new(store), memory, timeout }
    }

    /// A record, where looking for it costs less than making the claim that would find it.
    pub(crate) fn peek(&self, key: &Key) -> Option<Entry> {
        self.memory.as_ref()?.read(key, Fetch::WithResponse)
    }

    pub(crate) fn insert<'a>(&'a self, key: &'a Key, write: Write) -> impl Call<Option<Entry>> {
        match &self.memory {
            Some(memory) => Either::Left(at_once("insert", || memory.insert_now(key, write))),
            None => Either::Right(self.call("insert", self.store.insert(key, write))),
        }
    }

    pub(crate) fn get<'a>(&'a self, key: &'a Key, fetch: Fetch) -> impl Call<Option<Entry>> {
        self.call("get", self.store.get(key, fetch))
    }

    pub(crate) fn swap<'a>(&'a self, key: &'a Key, expected: Version, write: Write) -> impl Call<bool> {
        match &self.memory {
            Some(memory) => Either::Left(at_once("swap", || memory.swap_now(key, expected, write))),
            None => Either::Right(self.call("swap", self.store.swap(key, expected, write))),
        }
    }

    pub(crate) fn remove<'a>(&'a self, key: &'a Key, expected: Version) -> impl Call<bool> {
        self.call("remove", self.store.remove(key, expected))
    }

    pub(crate) fn age(&self) -> impl Call<Duration> {
        self.call("age", self.store.age())
    }

    /// No buyer waits for a listing, so the store's own timeout bounds it.
    pub(crate) fn list_open<'a>(&'a self, after: Option<&'a Key>, limit: usize) -> impl Call<Vec<Key>> {
        self.store.list_open(after, limit)
    }

    async fn call<T: Send>(
        &self,
        operation: &'static str,
        call: BoxFuture<'_, Result<T, StoreError>>,
    ) -> Result<T, StoreError> {
        let _timer = telemetry::StoreTimer::start(operation);
        let result = within(self.timeout, call).await;
        logged(operation, result.unwrap_or_else(|| Err(StoreError::unavailable("it did not answer in time"))))
    }
}

fn at_once<T>(
    operation: &'static str,
    call: impl FnOnce() -> Result<T, StoreError>,
) -> Ready<Result<T, StoreError>> {
    let _timer = telemetry::StoreTimer::start(operation);
    ready(logged(operation, call()))
}

fn logged<T>(operation: &'static str, result: Result<T, StoreError>) -> Result<T, StoreError> {
    result.inspect_err(|error| tracing::warn!(operation, %error, "a store call failed"))
}
