//! The responses that this process stored last. A retry for one of them is all but sure to find its
//! record, so it can be read with a plain command, which costs less than a script.
//!
//! A note only picks the command. The answer always comes from the server.

use std::{
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::time::Instant;
use x402_idempotency::store::{Key, ResponseWrite, Version, Write};

/// A new note takes the place of an old one, so this bounds the table: about 700 KiB.
const SLOTS: usize = 8192;

pub(crate) struct Recent(Box<[Mutex<Option<Note>>]>);

#[derive(Clone, Copy)]
pub(crate) struct Note {
    key: Key,
    pub(crate) version: Version,
    acknowledged_at: Instant,
    ttl: Duration,
}

impl Note {
    /// A little short of the server's figure, which is the safe side for a lease.
    pub(crate) fn age(&self) -> Duration {
        self.acknowledged_at.elapsed()
    }
}

impl Recent {
    pub(crate) fn new() -> Self {
        Self((0..SLOTS).map(|_| Mutex::default()).collect())
    }

    /// Notes a write that has landed, if it leaves a response beside a record that expires.
    pub(crate) fn note(&self, key: &Key, write: &Write) {
        if let (ResponseWrite::Put(..), Some(ttl)) = (write.response(), write.ttl()) {
            *self.slot(key) =
                Some(Note { key: *key, version: write.version(), acknowledged_at: Instant::now(), ttl });
        }
    }

    pub(crate) fn find(&self, key: &Key) -> Option<Note> {
        self.slot(key).filter(|note| note.key == *key && note.age() < note.ttl)
    }

    pub(crate) fn forget(&self, key: &Key) {
        self.slot(key).take_if(|note| note.key == *key);
    }

    fn slot(&self, key: &Key) -> MutexGuard<'_, Option<Note>> {
        let &[.., high, low] = key.as_bytes();
        let index = usize::from(u16::from_be_bytes([high, low])) % SLOTS;
        self.0[index].lock().unwrap_or_else(PoisonError::into_inner)
    }
}
