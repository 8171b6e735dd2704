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
    responses::Responses,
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

    pub(super) fn read(&self, key: &Key, fetch: Fetch) -> Option<Entry> {
        let mut shard = self.0.shard(key);
        let (slot, now) = (shard.slot(key)?, self.0.now());
        slot.is_live(now).then(|| entry(slot, fetch, now))
    }

    pub(super) fn insert_now(&self, key: &Key, mut write: Write) -> Result<Option<Entry>, StoreError> {
        let memory = &*self.0;
        memory.with_room(|now| {
            let mut shard = memory.shard(key);
            memory.sweep(&mut shard, now);
            // The last sixteenth is for purchases under way, whose records grow.
            let spare = memory.record_bytes.limit() / 16;
            let expiry = match shard.slot(key) {
                Some(slot) if slot.is_live(now) => {
                    return Ok(
                        (slot.version != write.version()).then(|| entry(slot, Fetch::WithResponse, now))
                    );
                }
                Some(expired) => {
                    expired.response.take().inspect(|(handle, _)| memory.responses.remove(handle));
                    memory.overwrite(expired, &mut write, spare, now)?
                }
                None => {
                    let slot = memory.slot_for(&mut write, None, spare, now)?;
                    let expiry = slot.next_expiry();
                    shard.add(*key, slot);
                    expiry
                }
            };
            shard.expect_expiry(expiry);
            Ok(None)
        })
    }

    pub(super) fn swap_now(
        &self,
        key: &Key,
        expected: Version,
        mut write: Write,
    ) -> Result<bool, StoreError> {
        let memory = &*self.0;
        memory.with_room(|now| {
            let mut shard = memory.shard(key);
            let expiry = match shard.slot(key).filter(|slot| slot.is_live(now)) {
                Some(slot) if slot.version == expected => memory.overwrite(slot, &mut write, 0, now)?,
                found => return Ok(found.is_some_and(|slot| slot.version == write.version())),
            };
            shard.expect_expiry(expiry);
            Ok(true)
        })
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
        self.insert_now(key, write)
    }

    async fn get(&self, key: &Key, fetch: Fetch) -> Result<Option<Entry>, StoreError> {
        Ok(self.read(key, fetch))
    }

    async fn swap(&self, key: &Key, expected: Version, write: Write) -> Result<bool, StoreError> {
        self.swap_now(key, expected, write)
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

    /// Returns the slot's next expiry.
    fn overwrite(
        &self,
        slot: &mut Slot,
        write: &mut Write,
        spare: usize,
        now: Micros,
    ) -> Result<Micros, StoreError> {
        *slot = self.slot_for(write, Some(slot), spare, now)?;
        Ok(slot.next_expiry())
    }

    /// Makes room for a write, and only then takes its record, and the response of the slot that it replaces.
    fn slot_for(
        &self,
        write: &mut Write,
        old: Option<&mut Slot>,
        spare: usize,
        now: Micros,
    ) -> Result<Slot, StoreError> {
        let (cost, old_cost) = (Slot::cost_of(write.record()), old.as_ref().map_or(0, |old| old.cost()));
        if matches!(write.response(), ResponseWrite::Put(bytes, _) if !self.responses.admits(bytes))
            || (cost > old_cost && !self.record_bytes.take(cost - old_cost, spare))
        {
            return Err(StoreError::Full);
        }
        if cost < old_cost {
            self.record_bytes.give_back(old_cost - cost);
        }
        let mut response = old.and_then(|old| old.response.take());
        if !matches!(write.response(), ResponseWrite::Keep) {
            response.take().inspect(|(handle, _)| self.responses.remove(handle));
        }
        if let ResponseWrite::Put(bytes, ttl) = write.response() {
            response = Some((self.responses.add(bytes.clone()), now + micros(*ttl)));
        }
        telemetry::memory_store(|| (self.record_bytes.used(), self.responses.bytes()));
        Ok(Slot {
            version: write.version(),
            record: write.take_record(),
            written_at: now,
            expires_at: write.ttl().map_or(Micros::MAX, |ttl| now + micros(ttl)),
            open: write.is_open(),
            response,
        })
    }

    fn sweep(&self, shard: &mut Shard, now: Micros) {
        shard.sweep(
            now,
            |slot| self.record_bytes.give_back(slot.cost()),
            |handle| self.responses.remove(handle),
        );
    }

    fn free(&self, slot: &Slot) {
        self.record_bytes.give_back(slot.cost());
        if let Some((handle, _)) = &slot.response {
            self.responses.remove(handle);
        }
    }
}

fn shard_of(key: &Key) -> usize {
    usize::from(key.as_bytes()[0]) * SHARDS / 256
}

fn entry(slot: &Slot, fetch: Fetch, now: Micros) -> Entry {
    let response = if fetch == Fetch::WithResponse { slot.live_response(now) } else { None };
    Entry::new(
        slot.version,
        slot.record.clone(),
        response,
        Duration::from_micros(now.saturating_sub(slot.written_at)),
    )
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Lifetimes are a century at most, so neither this nor a sum of two overflows.
fn micros(duration: Duration) -> Micros {
    duration.as_secs() * 1_000_000 + u64::from(duration.subsec_micros())
}
