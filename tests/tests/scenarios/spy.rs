//! A memory store that keeps what it was sent, and fails on demand.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use x402_idempotency::{
    async_trait,
    store::{Entry, Fetch, Key, MemoryStore, ResponseWrite, Store, StoreError, Version, Write},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    Refuse,
    Full,
    Hang,
    /// The call has its effect, and then fails.
    LoseAnswer,
}

#[derive(Clone)]
pub struct Call {
    pub name: &'static str,
    pub write: Option<Write>,
}

impl Call {
    pub fn is_write_before_settle(&self) -> bool {
        self.name == "swap" && self.write.as_ref().is_some_and(|write| write.is_open() && write.is_durable())
    }

    pub fn stores_paid_response(&self) -> bool {
        self.write
            .as_ref()
            .is_some_and(|write| !write.is_open() && matches!(write.response(), ResponseWrite::Put(..)))
    }
}

type Rule = Box<dyn FnMut(&Call) -> Option<Failure> + Send>;

#[derive(Clone, Default)]
pub struct SpyStore {
    pub memory: MemoryStore,
    calls: Arc<Mutex<Vec<Call>>>,
    rule: Arc<Mutex<Option<Rule>>>,
}

impl SpyStore {
    /// Another replica's connection to the same contents.
    pub fn sharing(&self) -> Self {
        Self { memory: self.memory.clone(), ..Self::default() }
    }

    pub fn fail(&self, rule: impl FnMut(&Call) -> Option<Failure> + Send + 'static) {
        *self.rule.lock().unwrap() = Some(Box::new(rule));
    }

    pub fn fail_once(&self, failure: Failure, when: fn(&Call) -> bool) {
        let mut failure = Some(failure);
        self.fail(move |call| failure.take_if(|_| when(call)));
    }

    pub fn heal(&self) {
        self.fail(|_| None);
    }

    /// The calls since this was last asked.
    pub fn take_calls(&self) -> Vec<Call> {
        std::mem::take(&mut self.calls.lock().unwrap())
    }

    async fn call<T>(
        &self,
        name: &'static str,
        write: Option<&Write>,
        effect: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T, StoreError> {
        let call = Call { name, write: write.cloned() };
        let failure = self.rule.lock().unwrap().as_mut().and_then(|rule| rule(&call));
        self.calls.lock().unwrap().push(call);
        match failure {
            None => effect.await,
            Some(Failure::Hang) => std::future::pending().await,
            Some(Failure::Full) => Err(StoreError::Full),
            Some(Failure::Refuse) => Err(StoreError::unavailable("refused")),
            Some(Failure::LoseAnswer) => {
                effect.await.and(Err(StoreError::unavailable("the answer was lost")))
            }
        }
    }
}

#[async_trait]
impl Store for SpyStore {
    async fn insert(&self, key: &Key, write: Write) -> Result<Option<Entry>, StoreError> {
        self.call("insert", Some(&write), self.memory.insert(key, write.clone())).await
    }

    async fn get(&self, key: &Key, fetch: Fetch) -> Result<Option<Entry>, StoreError> {
        self.call("get", None, self.memory.get(key, fetch)).await
    }

    async fn swap(&self, key: &Key, expected: Version, write: Write) -> Result<bool, StoreError> {
        self.call("swap", Some(&write), self.memory.swap(key, expected, write.clone())).await
    }

    async fn remove(&self, key: &Key, expected: Version) -> Result<bool, StoreError> {
        self.call("remove", None, self.memory.remove(key, expected)).await
    }

    async fn list_open(&self, after: Option<&Key>, limit: usize) -> Result<Vec<Key>, StoreError> {
        self.call("list_open", None, self.memory.list_open(after, limit)).await
    }

    async fn age(&self) -> Result<Duration, StoreError> {
        self.call("age", None, self.memory.age()).await
    }
}
