//! The store's contents: the plainest thing that keeps the contract of `Store`.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use x402_idempotency::{
    Idempotency,
    store::{Entry, Fetch, Key, MemoryStore, ResponseWrite, Version, Write},
};

use super::State;
use crate::{
    Sabotage,
    fault::Fault,
    history::{Moment, Written},
    plan::{Millis, Plan},
    wire,
};

pub(super) struct Shelf {
    slots: BTreeMap<Key, Slot>,
    /// Each purchase's key. A stock buyer's are not known.
    keys: Vec<Key>,
}

struct Slot {
    write: Write,
    written_at: Millis,
    response: Option<Saved>,
}

struct Saved {
    bytes: Bytes,
    expires_at: Millis,
    since: Moment,
}

impl Shelf {
    pub(super) fn new(plan: &Plan) -> Self {
        thread_local! {
            static NAMER: Idempotency = Idempotency::new(MemoryStore::default());
        }
        let operator = NAMER.with(Idempotency::operator);
        let key =
            |purchase| operator.key(&wire::identifier(plan, purchase), None).expect("a valid identifier");
        Self { slots: BTreeMap::new(), keys: (0..plan.purchases.len()).map(key).collect() }
    }
}

impl State {
    pub(crate) fn insert(&mut self, key: Key, write: &Write) -> Option<Entry> {
        let forgets = |(sabotage, kind)| self.is_sabotaged(sabotage) && write.record().starts_with(kind);
        if [(Sabotage::Binding, b"B"), (Sabotage::Line, b"L")]
            .map(|(it, kind)| (it, &kind[..]))
            .into_iter()
            .any(forgets)
        {
            return None;
        }
        let found = self.get(key, Fetch::WithResponse);
        if found.is_none() {
            self.put(key, write.clone());
        }
        found.filter(|entry| entry.version() != write.version())
    }

    pub(crate) fn get(&mut self, key: Key, fetch: Fetch) -> Option<Entry> {
        self.expire(key);
        let wants_response = fetch == Fetch::WithResponse;
        if wants_response
            && self.shelf.slots.get(&key)?.response.is_some()
            && self.strikes(Fault::Eviction, 1.0)
        {
            self.lose_response(key);
        }
        let slot = self.shelf.slots.get(&key)?;
        let response = slot.response.as_ref().filter(|_| wants_response).map(|saved| saved.bytes.clone());
        let age = Duration::from_millis(self.now() - slot.written_at);
        Some(Entry::new(slot.write.version(), slot.write.record().clone(), response, age))
    }

    pub(crate) fn swap(&mut self, key: Key, expected: Version, write: &Write) -> bool {
        if self.version(key) == Some(write.version()) {
            return true;
        }
        if !self.is_at(key, expected) {
            return false;
        }
        let skips = self.is_sabotaged(Sabotage::WriteBeforeSettle) && write.is_durable() && write.is_open();
        match self.shelf.slots.get(&key).and_then(|slot| Some((slot.write.record(), slot.write.ttl()?))) {
            Some((record, ttl)) if skips => {
                self.put(key, Write::new(write.version(), record.clone()).with_ttl(ttl));
            }
            _ => self.put(key, write.clone()),
        }
        true
    }

    pub(crate) fn remove(&mut self, key: Key, expected: Version) -> bool {
        let matches = self.is_at(key, expected);
        if matches {
            self.discard(key, "is removed");
        }
        matches
    }

    pub(crate) fn open_keys(&self, after: Option<Key>, limit: usize) -> Vec<Key> {
        let open = self.shelf.slots.iter().filter(|(key, slot)| slot.write.is_open() && Some(**key) > after);
        open.map(|(key, _)| *key).take(limit).collect()
    }

    pub(crate) fn version(&mut self, key: Key) -> Option<Version> {
        self.expire(key);
        self.shelf.slots.get(&key).map(|slot| slot.write.version())
    }

    pub(crate) fn purchase_at(&self, key: Key) -> Option<usize> {
        self.shelf.keys.iter().position(|known| *known == key)
    }

    pub(crate) fn saved_since(&mut self, purchase: usize) -> Option<Moment> {
        let key = self.shelf.keys[purchase];
        self.expire(key);
        Some(self.shelf.slots.get(&key)?.response.as_ref()?.since)
    }

    pub(crate) fn count_records(&mut self) -> usize {
        let keys: Vec<_> = self.shelf.slots.keys().copied().collect();
        keys.into_iter().filter(|key| self.version(*key).is_some()).count() + self.bodies.len()
    }

    pub(super) fn note_if_failed(&mut self, stored: &[u8]) {
        let has_failed = stored.windows(wire::FAILED.len()).any(|text| text == wire::FAILED.as_bytes());
        self.history.aftermath.stored_failures += usize::from(has_failed);
    }

    fn is_at(&mut self, key: Key, expected: Version) -> bool {
        let is_at = self.version(key) == Some(expected);
        if !is_at {
            self.tally.count("store", "stale write");
        }
        is_at || self.is_sabotaged(Sabotage::VersionCheck)
    }

    fn is_sabotaged(&self, sabotage: Sabotage) -> bool {
        self.run.sabotage == Some(sabotage)
    }

    fn put(&mut self, key: Key, write: Write) {
        let discards_response = matches!(write.response(), ResponseWrite::Clear)
            && self.shelf.slots.get(&key).is_some_and(|slot| slot.response.is_some());
        if discards_response {
            self.lose_response(key);
        }
        if let ResponseWrite::Put(bytes, _) = write.response() {
            self.note_if_failed(bytes);
        }
        let at = self.moment();
        self.history.landings.push((*key.as_bytes(), at));
        let kept = self.shelf.slots.remove(&key).and_then(|slot| slot.response);
        let response = match write.response() {
            ResponseWrite::Put(bytes, ttl) => Some(Saved {
                bytes: bytes.clone(),
                expires_at: at.time + ttl.as_millis() as Millis,
                since: kept.map_or(at, |kept| kept.since),
            }),
            ResponseWrite::Keep | ResponseWrite::Clear => kept,
        };
        let name = self.name_of(key);
        self.note(|| {
            let lasting = write.ttl().map_or("open".into(), |ttl| format!("for {ttl:?}"));
            let durable = if write.is_durable() { ", durable" } else { "" };
            let kind = char::from(write.record()[0]);
            format!(
                "store: {} is written as {kind}, {lasting}{durable}, response {:?}",
                name(),
                write.response()
            )
        });
        if let Some(purchase) = self.purchase_at(key) {
            self.history.writes.push(Written {
                at,
                purchase,
                is_open: write.is_open(),
                is_durable: write.is_durable(),
                discards_response,
                record_bytes: write.record().len(),
                response_bytes: response.as_ref().map(|saved| saved.bytes.len()),
            });
        }
        self.shelf.slots.insert(key, Slot { write, written_at: at.time, response });
    }

    fn expire(&mut self, key: Key) {
        let Some(slot) = self.shelf.slots.get(&key) else { return };
        let now = self.now();
        if slot.write.ttl().is_some_and(|ttl| Duration::from_millis(now - slot.written_at) >= ttl) {
            self.discard(key, "has expired");
        } else if slot.response.as_ref().is_some_and(|saved| now >= saved.expires_at) {
            self.tally.count("store", "response expired");
            self.lose_response(key);
        }
    }

    fn discard(&mut self, key: Key, why: &str) {
        self.lose_response(key);
        self.shelf.slots.remove(&key);
        let name = self.name_of(key);
        self.note(|| format!("store: {} {why}", name()));
    }

    fn lose_response(&mut self, key: Key) {
        let lost = self.shelf.slots.get_mut(&key).and_then(|slot| slot.response.take());
        if let Some(purchase) = lost.and_then(|_| self.purchase_at(key)) {
            let at = self.moment();
            self.history.lost_responses.push((purchase, at));
            self.note(|| format!("store: p{purchase} loses its response"));
        }
    }

    /// For the trace, which is seldom kept.
    pub(crate) fn name_of(&self, key: Key) -> impl Fn() -> String + use<> {
        let purchase = self.purchase_at(key);
        move || purchase.map_or_else(|| format!("{key:.6}"), |purchase| format!("p{purchase}"))
    }
}
