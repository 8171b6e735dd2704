mod responses;
mod shard;

use std::{
    fmt,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use async_trait::async_trait;
use bytes::Bytes;
use tokio::time::Instant;

use self::{
    responses::Responses,
    shard::{Micros, Shard, Slot},
};
use super::{Entry, Fetch, Key, ResponseWrite, Store, StoreError, Version, Write};
use crate::{budget::Budget, telemetry};

const SHARDS: usize = 64;

/// A store in this process's memory. It forgets every purchase when the process ends, so it suits
/// tests, and sellers who accept that a retry across a restart pays again.
///
/// Half of its byte budget is for records, which are never evicted: when that half is full, new
/// purchases are refused. The other half is for responses, of which the least recently used make
/// room for new ones. Clones share their contents.
#[derive(Clone)]
pub struct MemoryStore(Arc<Memory>);

struct Memory {
    born: Instant,
    /// In the order of their keys.
    shards: [Mutex<Shard>; SHARDS],
    record_bytes: Budget,
    responses: Responses,
}

impl MemoryStore {
    /// A store that holds at most `bytes`, bookkeeping included. The default is 256 MiB, which is
    /// room for about 130,000 paid purchases.
    pub fn with_budget(bytes: usize) -> Self {
        Self(Arc::new(Memory {
            born: Instant::now(),
            shards: std::array::from_fn(|_| Mutex::default()),
            record_bytes: Budget::new(bytes / 2),
            responses: Responses::new(bytes / 2),
        }))
    }
}

impl Default for MemoryStore {
    fn default() -> Self {
        Self::with_budget(256 * 1024 * 1024)
    }
}

impl fmt::Debug for MemoryStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryStore")
            .field("record_bytes", &self.0.record_bytes.used())
            .finish_non_exhaustive()
    }
}

#[async_trait]
impl Store for MemoryStore {
    async fn insert(&self, key: &Key, write: Write) -> Result<Option<Entry>, StoreError> {
        let memory = &*self.0;
        memory.with_room(|now| {
            let mut shard = memory.shard(key);
            match shard.live(key, now) {
                Some(slot) if slot.version == write.version() => Ok(None),
                Some(slot) => Ok(Some(memory.entry(slot, Fetch::WithResponse, now))),
                None => {
                    memory.sweep(&mut shard, now);
                    if let Some(expired) = shard.take(key) {
                        memory.free(&expired);
                    }
                    // The last sixteenth is for purchases under way, whose records grow.
                    let spare = memory.record_bytes.limit() / 16;
                    memory.put(&mut shard, key, &write, spare, now).map(|()| None)
                }
            }
        })
    }

    async fn get(&self, key: &Key, fetch: Fetch) -> Result<Option<Entry>, StoreError> {
        let now = self.0.now();
        Ok(self.0.shard(key).live(key, now).map(|slot| self.0.entry(slot, fetch, now)))
    }

    async fn swap(&self, key: &Key, expected: Version, write: Write) -> Result<bool, StoreError> {
        let memory = &*self.0;
        memory.with_room(|now| {
            let mut shard = memory.shard(key);
            match shard.live(key, now).map(|slot| slot.version) {
                Some(version) if version == write.version() => Ok(true),
                Some(version) if version == expected => {
                    memory.put(&mut shard, key, &write, 0, now).map(|()| true)
                }
                _ => Ok(false),
            }
        })
    }

    async fn remove(&self, key: &Key, expected: Version) -> Result<bool, StoreError> {
        let mut shard = self.0.shard(key);
        let current = shard.live(key, self.0.now()).is_some_and(|slot| slot.version == expected);
        if current && let Some(slot) = shard.take(key) {
            self.0.free(&slot);
        }
        Ok(current)
    }

    async fn list_open(&self, after: Option<&Key>, limit: usize) -> Result<Vec<Key>, StoreError> {
        let mut keys = Vec::new();
        for shard in &self.0.shards[after.map_or(0, shard_of)..] {
            keys.extend(lock(shard).open_keys().filter(|key| Some(key) > after));
            if keys.len() >= limit {
                break;
            }
        }
        keys.sort_unstable();
        keys.truncate(limit);
        Ok(keys)
    }

    async fn age(&self) -> Result<Duration, StoreError> {
        Ok(self.0.born.elapsed())
    }
}

impl Memory {
    fn now(&self) -> Micros {
        micros(self.born.elapsed())
    }

    fn shard(&self, key: &Key) -> MutexGuard<'_, Shard> {
        lock(&self.shards[shard_of(key)])
    }

    /// Tries a write once more if dropping what has expired makes room for it.
    fn with_room<T>(&self, write: impl Fn(Micros) -> Result<T, StoreError>) -> Result<T, StoreError> {
        let now = self.now();
        write(now).or_else(|_| {
            self.shards.iter().for_each(|shard| self.sweep(&mut lock(shard), now));
            write(now)
        })
    }

    fn entry(&self, slot: &Slot, fetch: Fetch, now: Micros) -> Entry {
        let response = slot.live_response(now).filter(|_| fetch == Fetch::WithResponse);
        Entry::new(
            slot.version,
            Bytes::copy_from_slice(&slot.record),
            response.and_then(|id| self.responses.get(id)),
            Duration::from_micros(now.saturating_sub(slot.written_at)),
        )
    }

    fn put(
        &self,
        shard: &mut Shard,
        key: &Key,
        write: &Write,
        spare: usize,
        now: Micros,
    ) -> Result<(), StoreError> {
        if matches!(write.response(), ResponseWrite::Put(bytes, _) if !self.responses.admits(bytes)) {
            return Err(StoreError::Full);
        }
        let (old_cost, old_response) =
            shard.live(key, now).map_or((0, None), |old| (old.cost(), old.response));
        match Slot::cost_of(write.record()).checked_sub(old_cost) {
            Some(0) => {}
            Some(growth) if self.record_bytes.take(growth, spare) => {}
            Some(_) => return Err(StoreError::Full),
            None => self.record_bytes.give_back(old_cost - Slot::cost_of(write.record())),
        }
        let response = match write.response() {
            ResponseWrite::Keep => old_response,
            ResponseWrite::Clear => None,
            ResponseWrite::Put(bytes, ttl) => Some((self.responses.add(bytes.clone()), now + micros(*ttl))),
        };
        if let Some((id, _)) = old_response.filter(|_| response != old_response) {
            self.responses.remove(id);
        }
        let slot = Slot {
            version: write.version(),
            record: write.record()[..].into(),
            written_at: now,
            expires_at: write.ttl().map_or(Micros::MAX, |ttl| now + micros(ttl)),
            open: write.is_open(),
            response,
        };
        shard.put(*key, slot);
        telemetry::memory_store(|| (self.record_bytes.used(), self.responses.bytes()));
        Ok(())
    }

    fn sweep(&self, shard: &mut Shard, now: Micros) {
        shard.sweep(now, |slot| self.record_bytes.give_back(slot.cost()), |id| self.responses.remove(id));
    }

    fn free(&self, slot: &Slot) {
        self.record_bytes.give_back(slot.cost());
        if let Some((id, _)) = slot.response {
            self.responses.remove(id);
        }
    }
}

fn shard_of(key: &Key) -> usize {
    usize::from(key.as_bytes()[0]) * SHARDS / 256
}

fn lock(shard: &Mutex<Shard>) -> MutexGuard<'_, Shard> {
    shard.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Lifetimes are a century at most, so neither this nor a sum of two overflows.
fn micros(duration: Duration) -> Micros {
    duration.as_secs() * 1_000_000 + u64::from(duration.subsec_micros())
}
