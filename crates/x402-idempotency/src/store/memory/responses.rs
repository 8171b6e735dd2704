use std::{
    num::NonZeroU64,
    sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
};

use bytes::Bytes;
use moka::{policy::EvictionPolicy, sync::Cache};

/// Names one stored response, so that an entry is never updated in place.
pub(super) type ResponseId = NonZeroU64;

/// What the cache spends on an entry beside its bytes.
const ENTRY_OVERHEAD: usize = 512;

/// A cache of responses under a hard limit.
///
/// moka evicts some time after an insert. So it is given less than the limit, and is made to catch
/// up whenever the difference may have been used.
pub(super) struct Responses {
    cache: Cache<ResponseId, Bytes>,
    limit: usize,
    next_id: AtomicU64,
    added_since_catch_up: AtomicUsize,
}

impl Responses {
    pub(super) fn new(limit: usize) -> Self {
        let cache = Cache::builder()
            .max_capacity((limit - limit / 4) as u64)
            .weigher(|_, bytes: &Bytes| u32::try_from(weight(bytes)).unwrap_or(u32::MAX))
            // The default policy turns new entries away, and they are the ones that retries want.
            .eviction_policy(EvictionPolicy::lru())
            .build();
        Self { cache, limit, next_id: AtomicU64::new(0), added_since_catch_up: AtomicUsize::new(0) }
    }

    pub(super) fn admits(&self, bytes: &Bytes) -> bool {
        weight(bytes) <= (self.limit / 2).min(u32::MAX as usize)
    }

    pub(super) fn add(&self, bytes: Bytes) -> ResponseId {
        let id = ResponseId::MIN.saturating_add(self.next_id.fetch_add(1, Relaxed));
        let added = self.added_since_catch_up.fetch_add(weight(&bytes), Relaxed) + weight(&bytes);
        self.cache.insert(id, bytes);
        // Half of the difference; the other half covers evicted entries that are not yet freed.
        if added > self.limit / 8 {
            self.added_since_catch_up.store(0, Relaxed);
            self.cache.run_pending_tasks();
        }
        id
    }

    pub(super) fn get(&self, id: ResponseId) -> Option<Bytes> {
        self.cache.get(&id)
    }

    pub(super) fn remove(&self, id: ResponseId) {
        self.cache.invalidate(&id);
    }

    pub(super) fn bytes(&self) -> usize {
        usize::try_from(self.cache.weighted_size()).unwrap_or(usize::MAX)
    }
}

fn weight(bytes: &Bytes) -> usize {
    bytes.len() + ENTRY_OVERHEAD
}
