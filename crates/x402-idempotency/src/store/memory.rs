use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use async_trait::async_trait;
use bytes::Bytes;
use tokio::time::Instant;

use super::{
    contract::{Entry, Fetch, Store, StoreError},
    write::{ResponseWrite, Write},
};
use crate::base::{Key, Version, lock, telemetry};

/// What each costs beside its bytes: its allocations, and its part of maps that are as empty as they can get.
const RECORD_OVERHEAD: usize = 360;
const RESPONSE_OVERHEAD: usize = 160;

/// A store in this process's memory. It forgets every purchase when the process ends, so it suits
/// tests, and sellers who accept that a retry across a restart pays again.
///
/// Half of its byte budget is for records, which are never evicted: when that half is full, new
/// purchases are refused. The other half is for responses, of which the oldest make
/// room for new ones. Clones share their contents.
#[derive(Clone, derive_more::Debug)]
#[debug("MemoryStore {{ .. }}")]
pub struct MemoryStore(Arc<Mutex<Memory>>);

/// Time since the store was made.
type Micros = u64;

struct Memory {
    born: Instant,
    now: Micros,
    /// The limit on records, and on responses.
    half: usize,
    slots: BTreeMap<Key, Box<Slot>>,
    /// When each slot next loses its response or its record.
    expiries: BTreeSet<(Micros, Key)>,
    /// The slots that have a response, oldest first.
    responses: BTreeMap<u64, Key>,
    record_bytes: usize,
    response_bytes: usize,
}

struct Slot {
    version: Version,
    record: Bytes,
    written_at: Micros,
    expires_at: Micros,
    is_open: bool,
    response: Option<KeptResponse>,
}

#[derive(Clone)]
struct KeptResponse {
    bytes: Bytes,
    number: u64,
    expires_at: Micros,
}

impl MemoryStore {
    /// A store that holds at most `bytes`, bookkeeping included. The default is 256 MiB, which is
    /// room for about 130,000 paid purchases.
    pub fn with_budget(bytes: usize) -> Self {
        let (now, slots, expiries, responses, record_bytes, response_bytes) = Default::default();
        let (born, half) = (Instant::now(), bytes / 2);
        Self(Arc::new(Mutex::new(Memory {
            born,
            now,
            half,
            slots,
            expiries,
            responses,
            record_bytes,
            response_bytes,
        })))
    }

    /// With nothing in it that has expired.
    fn current(&self) -> MutexGuard<'_, Memory> {
        let mut memory = lock(&self.0);
        memory.now = micros(memory.born.elapsed());
        while let Some(&(at, key)) = memory.expiries.first()
            && at <= memory.now
        {
            memory.drop_response(key);
        }
        memory
    }
}

impl Default for MemoryStore {
    fn default() -> Self {
        Self::with_budget(256 * 1024 * 1024)
    }
}

#[async_trait]
impl Store for MemoryStore {
    async fn insert(&self, key: &Key, write: Write) -> Result<Option<Entry>, StoreError> {
        let mut memory = self.current();
        if let Some(entry) = memory.entry(key, Fetch::WithResponse) {
            return Ok((entry.version() != write.version()).then_some(entry));
        }
        // The last sixteenth is for purchases under way, whose records grow.
        let limit = memory.half - memory.half / 16;
        memory.write(*key, &write, limit).map(|()| None)
    }

    async fn get(&self, key: &Key, fetch: Fetch) -> Result<Option<Entry>, StoreError> {
        Ok(self.current().entry(key, fetch))
    }

    async fn swap(&self, key: &Key, expected: Version, write: Write) -> Result<bool, StoreError> {
        let memory = &mut *self.current();
        match memory.slots.get(key).map(|slot| slot.version) {
            Some(version) if version == expected => memory.write(*key, &write, memory.half).map(|()| true),
            found => Ok(found == Some(write.version())),
        }
    }

    async fn remove(&self, key: &Key, expected: Version) -> Result<bool, StoreError> {
        let mut memory = self.current();
        Ok(memory.slots.get(key).is_some_and(|slot| slot.version == expected) && memory.take(*key).is_some())
    }

    async fn list_open(&self, after: Option<&Key>, limit: usize) -> Result<Vec<Key>, StoreError> {
        let memory = self.current();
        let later = memory.slots.range((after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded));
        Ok(later.filter(|(_, slot)| slot.is_open).map(|(key, _)| *key).take(limit).collect())
    }

    async fn age(&self) -> Result<Duration, StoreError> {
        Ok(lock(&self.0).born.elapsed())
    }
}

impl Memory {
    fn entry(&self, key: &Key, fetch: Fetch) -> Option<Entry> {
        let slot = self.slots.get(key)?;
        let response =
            slot.response.as_ref().filter(|_| fetch == Fetch::WithResponse).map(|it| it.bytes.clone());
        let age = Duration::from_micros(self.now.saturating_sub(slot.written_at));
        Some(Entry::new(slot.version, slot.record.clone(), response, age))
    }

    /// Changes nothing if the records would pass `limit`.
    fn write(&mut self, key: Key, write: &Write, limit: usize) -> Result<(), StoreError> {
        let (now, old) = (self.now, self.slots.get(&key));
        let response = match write.response() {
            ResponseWrite::Keep => old.and_then(|old| old.response.clone()),
            ResponseWrite::Clear => None,
            ResponseWrite::Put(bytes, ttl) => {
                let number = self.responses.last_key_value().map_or(0, |(newest, _)| newest + 1);
                Some(KeptResponse { bytes: bytes.clone(), number, expires_at: now + micros(*ttl) })
            }
        };
        let (version, record, is_open) = (write.version(), write.record().clone(), write.is_open());
        let expires_at = write.ttl().map_or(Micros::MAX, |ttl| now + micros(ttl));
        let slot = Box::new(Slot { version, record, written_at: now, expires_at, is_open, response });
        let others = self.record_bytes - old.map_or(0, |old| old.record_cost());
        if others + slot.record_cost() > limit || slot.response_cost() > self.half / 2 {
            return Err(StoreError::Full);
        }
        self.take(key);
        self.put(key, slot);
        while self.response_bytes > self.half
            && let Some((_, &oldest)) = self.responses.first_key_value()
        {
            self.drop_response(oldest);
        }
        telemetry::memory_store(self.record_bytes, self.response_bytes);
        Ok(())
    }

    /// The record goes too if it has expired.
    fn drop_response(&mut self, key: Key) {
        if let Some(mut slot) = self.take(key).filter(|slot| self.now < slot.expires_at) {
            slot.response = None;
            self.put(key, slot);
        }
    }

    fn put(&mut self, key: Key, slot: Box<Slot>) {
        self.record_bytes += slot.record_cost();
        self.response_bytes += slot.response_cost();
        self.expiries.insert((slot.next_expiry(), key));
        self.responses.extend(slot.response.as_ref().map(|response| (response.number, key)));
        self.slots.insert(key, slot);
    }

    fn take(&mut self, key: Key) -> Option<Box<Slot>> {
        let slot = self.slots.remove(&key)?;
        self.record_bytes -= slot.record_cost();
        self.response_bytes -= slot.response_cost();
        self.expiries.remove(&(slot.next_expiry(), key));
        slot.response.as_ref().and_then(|response| self.responses.remove(&response.number));
        Some(slot)
    }
}

impl Slot {
    fn record_cost(&self) -> usize {
        self.record.len() + RECORD_OVERHEAD
    }

    fn response_cost(&self) -> usize {
        self.response.as_ref().map_or(0, |response| response.bytes.len() + RESPONSE_OVERHEAD)
    }

    fn next_expiry(&self) -> Micros {
        self.response.as_ref().map_or(self.expires_at, |response| self.expires_at.min(response.expires_at))
    }
}

/// Lifetimes are a century at most, so neither this nor a sum of two overflows.
fn micros(duration: Duration) -> Micros {
    duration.as_secs() * 1_000_000 + u64::from(duration.subsec_micros())
}
