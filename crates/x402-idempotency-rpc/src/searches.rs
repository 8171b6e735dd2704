use std::{sync::Arc, time::Duration};

use moka::{policy::EvictionPolicy, sync::Cache};
use tokio::sync::{Mutex, OwnedMutexGuard};

const MAX_SEARCHES: u64 = 1024;
const KEPT_IDLE_FOR: Duration = Duration::from_hours(24);

/// How far each search at one node has come, by a hash of what it looks for.
pub struct Searches<P>(Cache<[u8; 32], Arc<Mutex<P>>>);

impl<P: Default + Send + 'static> Default for Searches<P> {
    fn default() -> Self {
        // When it is full, the default policy turns new entries away, and a new search would never get further.
        let cache = Cache::builder().max_capacity(MAX_SEARCHES).eviction_policy(EvictionPolicy::lru());
        Self(cache.time_to_idle(KEPT_IDLE_FOR).build())
    }
}

impl<P: Default + Send + 'static> Searches<P> {
    /// The search under `key`, which is started if there is none.
    pub fn get(&self, key: [u8; 32]) -> Arc<Mutex<P>> {
        self.0.get_with(key, Arc::default)
    }

    /// The search under `key`, if there is one and no call is working on it.
    pub fn idle(&self, key: [u8; 32]) -> Option<OwnedMutexGuard<P>> {
        self.0.get(&key)?.try_lock_owned().ok()
    }

    /// Ends the search under `key`.
    pub fn forget(&self, key: [u8; 32]) {
        self.0.invalidate(&key);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn new_search_is_kept_when_much_used_ones_fill_the_cache() {
        let searches = Searches::<()>::default();
        for index in (0..MAX_SEARCHES).cycle().take(5000) {
            searches.get(std::array::from_fn(|at| index.to_le_bytes()[at % 8]));
        }
        searches.get([u8::MAX; 32]);
        searches.0.run_pending_tasks();
        assert!(searches.idle([u8::MAX; 32]).is_some());
    }
}
