//! Keeps the store's note of short record lifetimes, so that a lookup never vouches for more than is there.

use std::time::Duration;

use tokio::time::Instant;

use super::shared::Context;
use crate::{
    base::{Domain, Hasher, Key, Version, lock},
    purchase::{Lifetimes, NOTE_INTERVAL, NOTE_TTL, Problem, USUAL_TTL},
    store::{Fetch, Write},
};

impl Context {
    /// Says that this replica is writing records that expire early, if it is and has not said so lately.
    pub(crate) async fn note_short_ttl(&self) -> Result<(), Problem> {
        self.note_ttl(self.settings.record_ttl).await
    }

    /// Says that a payment may settle under an identifier and leave no record, as one that passes does.
    pub(crate) async fn note_unrecorded(&self) -> Result<(), Problem> {
        self.note_ttl(Duration::ZERO).await
    }

    async fn note_ttl(&self, ttl: Duration) -> Result<(), Problem> {
        let noted_at = || lock(&self.ttls_noted_at);
        if ttl >= USUAL_TTL || noted_at().get(&ttl).is_some_and(|at| at.elapsed() < NOTE_INTERVAL) {
            return Ok(());
        }
        let key = self.lifetimes_key();
        let write = |mut lifetimes: Lifetimes| {
            lifetimes.note(ttl, self.now());
            Write::new(Version::random(), lifetimes.encode()).with_ttl(NOTE_TTL)
        };
        // A refused swap is tried again by the next purchase, unless the winner was one of ours.
        let is_noted = match self.store.insert(&key, write(Lifetimes::default())).await? {
            Some(entry) => {
                self.store.swap(&key, entry.version(), write(Lifetimes::decode(entry.record())?)).await?
            }
            None => true,
        };
        if is_noted {
            noted_at().insert(ttl, Instant::now());
        }
        Ok(())
    }

    /// How far back every paid purchase of this namespace still has its record.
    pub(crate) async fn remembered(&self) -> Result<Duration, Problem> {
        let lifetimes = match self.store.get(&self.lifetimes_key(), Fetch::Record).await? {
            Some(entry) => Lifetimes::decode(entry.record())?,
            None => Lifetimes::default(),
        };
        let remembered = lifetimes.remembered(self.settings.record_ttl, self.started.elapsed(), self.now());
        Ok(remembered.min(self.store.age().await?))
    }

    fn lifetimes_key(&self) -> Key {
        Key::from_bytes(Hasher::new(Domain::Lifetimes).field(&self.settings.namespace).finish())
    }
}
