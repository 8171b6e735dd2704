use bytes::Bytes;
use foldhash::HashMap;

use super::responses::Handle;
use crate::base::{Key, Version};

/// Time since the store was made.
pub(super) type Micros = u64;

/// A sweep reads the whole shard, so they are at least this far apart.
const SWEEP_INTERVAL: Micros = 250_000;

pub(super) struct Slot {
    pub(super) version: Version,
    pub(super) record: Bytes,
    pub(super) written_at: Micros,
    pub(super) expires_at: Micros,
    pub(super) open: bool,
    /// With its expiry.
    pub(super) response: Option<(Handle, Micros)>,
}

impl Slot {
    /// The record, the slot, their allocations, and the slot's part of a table
    /// that is as empty as it can get.
    pub(super) fn cost_of(record: &[u8]) -> usize {
        record.len() + size_of::<Self>() + 160 + 3 * (size_of::<(Key, Box<Self>)>() + 1)
    }

    pub(super) fn is_live(&self, now: Micros) -> bool {
        now < self.expires_at
    }

    pub(super) fn next_expiry(&self) -> Micros {
        self.response.as_ref().map_or(self.expires_at, |(_, expires_at)| self.expires_at.min(*expires_at))
    }
}

#[derive(Default)]
pub(super) struct Shard {
    /// A quick hash will do, since it is seeded and its input is SHA-256, which no buyer can shape.
    slots: HashMap<Key, Box<Slot>>,
    /// Nothing in the shard expires before this.
    next_expiry: Micros,
    next_sweep: Micros,
}

impl Shard {
    pub(super) fn live(&self, key: &Key, now: Micros) -> Option<&Slot> {
        self.slots.get(key).map(|slot| &**slot).filter(|slot| slot.is_live(now))
    }

    pub(super) fn put(&mut self, key: Key, slot: Slot) {
        self.next_expiry = self.next_expiry.min(slot.next_expiry());
        self.slots.insert(key, Box::new(slot));
    }

    pub(super) fn take(&mut self, key: &Key) -> Option<Box<Slot>> {
        self.slots.remove(key).inspect(|_| self.shrink())
    }

    pub(super) fn open_keys(&self) -> impl Iterator<Item = Key> {
        self.slots.iter().filter(|(_, slot)| slot.open).map(|(key, _)| *key)
    }

    /// Drops what has expired, if anything has.
    pub(super) fn sweep(&mut self, now: Micros, on_record: impl Fn(&Slot), on_response: impl Fn(Handle)) {
        if now < self.next_expiry.max(self.next_sweep) {
            return;
        }
        (self.next_expiry, self.next_sweep) = (Micros::MAX, now + SWEEP_INTERVAL);
        self.slots.retain(|_, slot| {
            if now >= slot.next_expiry()
                && let Some((handle, _)) = slot.response.take()
            {
                on_response(handle);
            }
            if !slot.is_live(now) {
                on_record(slot);
                return false;
            }
            self.next_expiry = self.next_expiry.min(slot.next_expiry());
            true
        });
        self.shrink();
    }

    /// Keeps the table within what [`Slot::cost_of`] charges for it.
    fn shrink(&mut self) {
        if self.slots.capacity() > self.slots.len() * 5 / 2 + 3 {
            self.slots.shrink_to_fit();
        }
    }
}
