mod responses;
mod shard;

use std::{
    fmt,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use async_trait::async_trait;
use tokio::time::Instant;

use self::{
    responses::{Responses, weight},
    shard::{Micros, Shard, Slot},
};
use super::{
    contract::{Entry, Fetch, Store, StoreError},
    write::{ResponseWrite, Write},
};
use crate::base::{Budget, Key, Version, telemetry};

const SHARDS: usize = 64;

/// A store in this process's memory. It forgets every purchase when the process ends, so it suits
/// tests, and sellers who accept that a retry across a restart pays again.
///
/// Half of its byte budget is for records, which are never evicted: when that half is full, new
/// purchases are refused. The other half is for responses, of which the oldest make
/// room for new ones. Clones share their contents.
#[derive(Clone)]
pub struct MemoryStore(Arc<Memory>);

struct Memory {
    born: Instant,
    /// In the order of their keys.
    shards: [Mutex<Shard>; SHARDS],
    record_bytes: Budget,
    /// Locked after a shard, never before one.
    responses: Mutex<Responses>,
}

impl MemoryStore {
    /// A store that holds at most `bytes`, bookkeeping included. The default is 256 MiB, which is
    /// room for about 130,000 paid purchases.
    pub fn with_budget(bytes: usize) -> Self {
        Self(Arc::new(Memory {
            born: Instant::now(),
            shards: std::array::from_fn(|_| Mutex::default()),
            record_bytes: Budget::new(bytes / 2),
            responses: Mutex::default(),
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
            memory.sweep(&mut shard, now);
            if let Some(slot) = shard.live(key, now) {
                return Ok(
                    (slot.version != write.version()).then(|| memory.entry(slot, Fetch::WithResponse, now))
                );
            }
            shard.take(key).inspect(|expired| memory.free(expired));
            // The last sixteenth is for purchases under way, whose records grow.
            shard.put(*key, memory.slot_for(&write, None, memory.record_bytes.limit() / 16, now)?);
            Ok(None)
        })
    }

    async fn get(&self, key: &Key, fetch: Fetch) -> Result<Option<Entry>, StoreError> {
        let now = self.0.now();
        Ok(self.0.shard(key).live(key, now).map(|slot| self.0.entry(slot, fetch, now)))
    }

    async fn swap(&self, key: &Key, expected: Version, write: Write) -> Result<bool, StoreError> {
        self.0.with_room(|now| {
            let mut shard = self.0.shard(key);
            let slot = match shard.live(key, now) {
                Some(old) if old.version == expected => self.0.slot_for(&write, Some(old), 0, now)?,
                found => return Ok(found.is_some_and(|slot| slot.version == write.version())),
            };
            shard.put(*key, slot);
            Ok(true)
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
    fn with_room<T>(&self, mut write: impl FnMut(Micros) -> Result<T, StoreError>) -> Result<T, StoreError> {
        let now = self.now();
        write(now).or_else(|_| {
            self.shards.iter().for_each(|shard| self.sweep(&mut lock(shard), now));
            write(now)
        })
    }

    /// Makes room for a write, and only then changes the response of the slot that it replaces.
    fn slot_for(
        &self,
        write: &Write,
        old: Option<&Slot>,
        spare: usize,
        now: Micros,
    ) -> Result<Slot, StoreError> {
        let half = self.record_bytes.limit();
        let (cost, old_cost) =
            (Slot::cost_of(write.record()), old.map_or(0, |old| Slot::cost_of(&old.record)));
        if matches!(write.response(), ResponseWrite::Put(bytes, _) if weight(bytes) > half / 2)
            || (cost > old_cost && !self.record_bytes.take(cost - old_cost, spare))
        {
            return Err(StoreError::Full);
        }
        self.record_bytes.give_back(old_cost.saturating_sub(cost));
        let (mut responses, mut response) = (lock(&self.responses), old.and_then(|old| old.response));
        if let Some((handle, _)) = response.take_if(|_| !matches!(write.response(), ResponseWrite::Keep)) {
            responses.remove(handle);
        }
        if let ResponseWrite::Put(bytes, ttl) = write.response() {
            response = Some((responses.add(bytes.clone(), half), now + micros(*ttl)));
        }
        telemetry::memory_store(self.record_bytes.used(), responses.bytes);
        Ok(Slot {
            version: write.version(),
            record: write.record().clone(),
            written_at: now,
            expires_at: write.ttl().map_or(Micros::MAX, |ttl| now + micros(ttl)),
            open: write.is_open(),
            response,
        })
    }

    fn entry(&self, slot: &Slot, fetch: Fetch, now: Micros) -> Entry {
        let wanted =
            slot.response.filter(|(_, expires_at)| fetch == Fetch::WithResponse && now < *expires_at);
        let response = wanted.and_then(|(handle, _)| lock(&self.responses).get(handle));
        let age = Duration::from_micros(now.saturating_sub(slot.written_at));
        Entry::new(slot.version, slot.record.clone(), response, age)
    }

    fn sweep(&self, shard: &mut Shard, now: Micros) {
        shard.sweep(now, |slot| self.free(slot), |handle| lock(&self.responses).remove(handle));
    }

    fn free(&self, slot: &Slot) {
        self.record_bytes.give_back(Slot::cost_of(&slot.record));
        if let Some((handle, _)) = slot.response {
            lock(&self.responses).remove(handle);
        }
    }
}

fn shard_of(key: &Key) -> usize {
    usize::from(key.as_bytes()[0]) * SHARDS / 256
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Lifetimes are a century at most, so neither this nor a sum of two overflows.
fn micros(duration: Duration) -> Micros {
    duration.as_secs() * 1_000_000 + u64::from(duration.subsec_micros())
}
