use std::collections::HashMap;

use super::responses::ResponseId;
use crate::store::{Key, Version};

/// Time since the store was made.
pub(super) type Micros = u64;

/// A sweep reads the whole shard, so they are at least this far apart.
const SWEEP_INTERVAL: Micros = 250_000;

pub(super) struct Slot {
    pub(super) version: Version,
    pub(super) record: Box<[u8]>,
    pub(super) written_at: Micros,
    pub(super) expires_at: Micros,
    pub(super) open: bool,
    /// With its expiry.
    pub(super) response: Option<(ResponseId, Micros)>,
}

impl Slot {
    /// The record, its allocation, and its part of a table that is as empty as it can get.
    pub(super) fn cost_of(record: &[u8]) -> usize {
        record.len() + 24 + 3 * (size_of::<(Key, Self)>() + 1)
    }

    pub(super) fn cost(&self) -> usize {
        Self::cost_of(&self.record)
    }

    pub(super) fn live_response(&self, now: Micros) -> Option<ResponseId> {
        self.response.filter(|(_, expires_at)| now < *expires_at).map(|(id, _)| id)
    }

    fn next_expiry(&self) -> Micros {
        self.response.map_or(self.expires_at, |(_, expires_at)| expires_at.min(self.expires_at))
    }
}

#[derive(Default)]
pub(super) struct Shard {
    slots: HashMap<Key, Slot>,
    /// Nothing in the shard expires before this.
    next_expiry: Micros,
    next_sweep: Micros,
}

impl Shard {
    pub(super) fn live(&self, key: &Key, now: Micros) -> Option<&Slot> {
        self.slots.get(key).filter(|slot| now < slot.expires_at)
    }

    pub(super) fn put(&mut self, key: Key, slot: Slot) {
        self.next_expiry = self.next_expiry.min(slot.next_expiry());
        self.slots.insert(key, slot);
    }

    pub(super) fn take(&mut self, key: &Key) -> Option<Slot> {
        self.slots.remove(key).inspect(|_| self.shrink())
    }

    pub(super) fn open_keys(&self) -> impl Iterator<Item = Key> {
        self.slots.iter().filter(|(_, slot)| slot.open).map(|(key, _)| *key)
    }

    /// Drops what has expired, if anything has.
    pub(super) fn sweep(&mut self, now: Micros, on_record: impl Fn(&Slot), on_response: impl Fn(ResponseId)) {
        if now < self.next_expiry.max(self.next_sweep) {
            return;
        }
        (self.next_expiry, self.next_sweep) = (Micros::MAX, now + SWEEP_INTERVAL);
        self.slots.retain(|_, slot| {
            if now >= slot.next_expiry()
                && let Some((id, _)) = slot.response.take()
            {
                on_response(id);
            }
            if now >= slot.expires_at {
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
