//! A memory store that keeps what it was sent, and fails on demand.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use x402_idempotency::{
    async_trait,
    store::{Entry, Fetch, Key, MemoryStore, ResponseWrite, Store, StoreError, Version, Write},
};

/// How a call fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The store is unavailable.
    Refuse,
    /// The store has no room.
    Full,
    /// The call never ends.
    Hang,
    /// The call has its effect, and then fails.
    LoseAnswer,
}

/// One call to the store.
#[derive(Clone)]
pub struct Call {
    /// The name of the [`Store`] method.
    pub name: &'static str,
    /// The key of the record, if the call is about one.
    pub key: Option<Key>,
    /// What an insert or a swap writes.
    pub write: Option<Write>,
}

impl Call {
    /// Whether it pins a payment.
    pub fn is_write_before_settle(&self) -> bool {
        self.name == "swap" && self.write.as_ref().is_some_and(|write| write.is_open() && write.is_durable())
    }

    /// Whether it closes a record and stores its response.
    pub fn stores_paid_response(&self) -> bool {
        self.write
            .as_ref()
            .is_some_and(|write| !write.is_open() && matches!(write.response(), ResponseWrite::Put(..)))
    }
}

type Rule = Box<dyn FnMut(&Call) -> Option<Failure> + Send>;

/// Its clones share their contents, their calls and their failures.
#[derive(Clone, Default)]
pub struct SpyStore {
    memory: Arc<Mutex<MemoryStore>>,
    calls: Arc<Mutex<Vec<Call>>>,
    rule: Arc<Mutex<Option<Rule>>>,
    swap_takes: Option<Duration>,
    yields_after_reads: bool,
}

impl SpyStore {
    /// Each swap sleeps first.
    pub fn with_slow_swaps(swap_takes: Duration) -> Self {
        Self { swap_takes: Some(swap_takes), ..Self::default() }
    }

    /// Concurrent callers all read before any of them writes.
    pub fn with_racing_reads() -> Self {
        Self { yields_after_reads: true, ..Self::default() }
    }

    /// Another replica's connection to the same contents, with its own calls and failures.
    pub fn new_connection(&self) -> Self {
        Self { calls: Arc::default(), rule: Arc::default(), ..self.clone() }
    }

    /// The contents, to read and change without a call being kept or failed.
    pub fn memory(&self) -> MemoryStore {
        self.memory.lock().unwrap().clone()
    }

    /// Loses the contents.
    pub fn wipe(&self) {
        *self.memory.lock().unwrap() = MemoryStore::default();
    }

    /// Asks `rule` about each later call.
    pub fn fail(&self, rule: impl FnMut(&Call) -> Option<Failure> + Send + 'static) {
        *self.rule.lock().unwrap() = Some(Box::new(rule));
    }

    /// Fails the first call that `when` picks.
    pub fn fail_once(&self, failure: Failure, when: fn(&Call) -> bool) {
        let mut failure = Some(failure);
        self.fail(move |call| failure.take_if(|_| when(call)));
    }

    /// Fails no more calls.
    pub fn heal(&self) {
        self.fail(|_| None);
    }

    /// Removes and returns the calls so far.
    pub fn take_calls(&self) -> Vec<Call> {
        std::mem::take(&mut self.calls.lock().unwrap())
    }

    /// How many of the calls so far have one of these names.
    pub fn count(&self, names: &[&str]) -> usize {
        self.calls.lock().unwrap().iter().filter(|call| names.contains(&call.name)).count()
    }

    /// Whether any record or response in the calls so far has this text.
    pub fn was_given(&self, text: &str) -> bool {
        let has = |bytes: &[u8]| String::from_utf8_lossy(bytes).contains(text);
        self.calls.lock().unwrap().iter().filter_map(|call| call.write.as_ref()).any(|write| {
            has(write.record())
                || matches!(write.response(), ResponseWrite::Put(response, _) if has(response))
        })
    }

    async fn call<T>(
        &self,
        name: &'static str,
        key: Option<&Key>,
        write: Option<&Write>,
        effect: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T, StoreError> {
        let call = Call { name, key: key.copied(), write: write.cloned() };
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
        self.call("insert", Some(key), Some(&write), self.memory().insert(key, write.clone())).await
    }

    async fn get(&self, key: &Key, fetch: Fetch) -> Result<Option<Entry>, StoreError> {
        let entry = self.call("get", Some(key), None, self.memory().get(key, fetch)).await;
        if self.yields_after_reads {
            tokio::task::yield_now().await;
        }
        entry
    }

    async fn swap(&self, key: &Key, expected: Version, write: Write) -> Result<bool, StoreError> {
        let mut applied = None;
        let swap = async {
            if let Some(delay) = self.swap_takes {
                tokio::time::sleep(delay).await;
            }
            self.memory().swap(key, expected, write.clone()).await.inspect(|it| applied = Some(*it))
        };
        let answer = self.call("swap", Some(key), Some(&write), swap).await;
        assert!(answer.is_ok() || applied != Some(false), "the swap whose answer was lost had no effect");
        answer
    }

    async fn remove(&self, key: &Key, expected: Version) -> Result<bool, StoreError> {
        self.call("remove", Some(key), None, self.memory().remove(key, expected)).await
    }

    async fn list_open(&self, after: Option<&Key>, limit: usize) -> Result<Vec<Key>, StoreError> {
        self.call("list_open", None, None, self.memory().list_open(after, limit)).await
    }

    async fn age(&self) -> Result<Duration, StoreError> {
        self.call("age", None, None, self.memory().age()).await
    }
}
