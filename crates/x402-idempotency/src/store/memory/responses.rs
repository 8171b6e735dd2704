use std::sync::{
    Arc, Mutex, MutexGuard, Weak,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use bytes::Bytes;
use moka::{notification::RemovalCause, policy::EvictionPolicy, sync::Cache};

use super::lock;

/// What a response costs beside its bytes, and what the cache spends on a batch.
const RESPONSE_OVERHEAD: usize = 128;
const BATCH_OVERHEAD: usize = 512;
const MAX_BATCH_BYTES: usize = 64 * 1024;

/// A cache of responses under a hard limit, which evicts the oldest.
///
/// An insert into moka costs as much as the rest of a store call several times over, so it owns
/// batches of responses, and a record points straight at its own. It also evicts some time after an
/// insert, so it is given less than the limit, and is made to catch up before the rest is used.
pub(super) struct Responses {
    cache: Cache<u64, (Arc<Batch>, usize)>,
    /// Not in the cache until it is full.
    filling: Mutex<Arc<Batch>>,
    limit: usize,
    added_since_catch_up: AtomicUsize,
}

/// Finds a response for as long as its batch has not been evicted.
pub(super) struct Handle(Weak<Batch>, usize);

type Batch = Mutex<Contents>;

#[derive(Default)]
struct Contents {
    id: u64,
    responses: Vec<Option<Bytes>>,
    weight: usize,
    /// What the cache takes it to weigh. 0 while it is filling.
    cached_weight: usize,
}

impl Responses {
    pub(super) fn new(limit: usize) -> Self {
        let cache = Cache::builder()
            .max_capacity((limit - limit / 4) as u64)
            .weigher(|_, (_, weight): &(Arc<Batch>, usize)| u32::try_from(*weight).unwrap_or(u32::MAX))
            // The default policy turns new entries away, and they are the ones that retries want.
            .eviction_policy(EvictionPolicy::lru())
            // The cache frees what it evicts at a time of its own choosing, which would break the limit.
            .eviction_listener(|_, (batch, _), cause| {
                if cause == RemovalCause::Size {
                    *lock(&batch) = Contents::default();
                }
            })
            .build();
        Self { cache, filling: Mutex::default(), limit, added_since_catch_up: AtomicUsize::new(0) }
    }

    pub(super) fn admits(&self, bytes: &Bytes) -> bool {
        weight(bytes) <= (self.limit / 2).min(i32::MAX as usize)
    }

    pub(super) fn add(&self, bytes: Bytes) -> Handle {
        let mut filling = lock(&self.filling);
        let batch = filling.clone();
        let mut contents = lock(&batch);
        let handle = Handle(Arc::downgrade(&batch), contents.responses.len());
        contents.weight += weight(&bytes);
        contents.responses.push(Some(bytes));
        if contents.full_weight() >= MAX_BATCH_BYTES.min(self.limit / 32) {
            *filling = Arc::new(Mutex::new(Contents { id: contents.id + 1, ..Contents::default() }));
            drop(filling);
            self.catch_up_after(self.weigh(&batch, contents));
        }
        handle
    }

    pub(super) fn remove(&self, Handle(batch, index): &Handle) {
        let Some(batch) = batch.upgrade() else { return };
        let mut contents = lock(&batch);
        let Some(bytes) = contents.responses.get_mut(*index).and_then(Option::take) else { return };
        contents.weight -= weight(&bytes);
        if contents.cached_weight > 0 && contents.weight == 0 {
            let id = contents.id;
            drop(contents);
            self.cache.invalidate(&id);
        } else if contents.full_weight() < contents.cached_weight / 4 * 3 {
            self.weigh(&batch, contents);
        }
    }

    pub(super) fn bytes(&self) -> usize {
        let cached = usize::try_from(self.cache.weighted_size()).unwrap_or(usize::MAX);
        cached.saturating_add(lock(&lock(&self.filling)).weight)
    }

    /// Any call to the cache can evict, which locks a batch. So no call is made with one locked.
    fn weigh(&self, batch: &Arc<Batch>, mut contents: MutexGuard<'_, Contents>) -> usize {
        let (id, weight) = (contents.id, contents.full_weight());
        contents.cached_weight = weight;
        drop(contents);
        self.cache.insert(id, (batch.clone(), weight));
        weight
    }

    /// Uses half of what the cache was not given. The rest is for the batch that is filling.
    fn catch_up_after(&self, added: usize) {
        if self.added_since_catch_up.fetch_add(added, Relaxed) + added > self.limit / 8 {
            self.added_since_catch_up.store(0, Relaxed);
            self.cache.run_pending_tasks();
        }
    }
}

impl Handle {
    pub(super) fn get(&self) -> Option<Bytes> {
        lock(&*self.0.upgrade()?).responses.get(self.1)?.clone()
    }
}

impl Contents {
    fn full_weight(&self) -> usize {
        self.weight + self.responses.capacity() * size_of::<Option<Bytes>>() + BATCH_OVERHEAD
    }
}

fn weight(bytes: &Bytes) -> usize {
    bytes.len() + RESPONSE_OVERHEAD
}
