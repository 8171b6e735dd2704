use super::owner::{Owner, WriteError};
use crate::{
    base::Version,
    record::Record,
    store::{Fetch, ResponseWrite},
};

/// One owner's versions: a random prefix and a count. By the prefix an owner knows its own write,
/// even one whose acknowledgement it never got.
pub(super) struct Versions(u128);

const COUNT_BITS: u32 = 32;

impl Versions {
    pub(super) fn new() -> Self {
        Self(rand::random::<u128>() << COUNT_BITS)
    }

    pub(super) fn next(&mut self) -> Version {
        self.0 = self.0.wrapping_add(1);
        Version::from_bytes(self.0.to_be_bytes())
    }

    fn made(&self, version: Version) -> bool {
        u128::from_be_bytes(*version.as_bytes()) >> COUNT_BITS == self.0 >> COUNT_BITS
    }
}

/// An owner's view of its record.
pub(super) struct Held {
    versions: Versions,
    /// The version that the store had, as far as the owner knows.
    pub(super) at: Version,
    /// Whether a write was sent whose fate is unknown.
    in_doubt: bool,
    pub(super) record: Record,
    /// Whether the store knows that the purchase is paid.
    pub(super) wrote_paid: bool,
}

pub(super) struct Change<'a> {
    /// `None` writes the owner's own view.
    pub(super) record: Option<&'a Record>,
    pub(super) response: &'a ResponseWrite,
    pub(super) durable: bool,
}

impl<'a> Change<'a> {
    pub(super) fn own(response: &'a ResponseWrite) -> Self {
        Self { record: None, response, durable: false }
    }
}

impl Held {
    pub(super) fn new(versions: Versions, at: Version, record: Record) -> Self {
        Self { versions, at, in_doubt: false, record, wrote_paid: false }
    }

    pub(super) async fn swap(&mut self, owner: &Owner, change: Change<'_>) -> Result<(), WriteError> {
        loop {
            let version = self.versions.next();
            let record = change.record.unwrap_or(&self.record);
            let is_paid = record.paid().is_some();
            let swapping = owner.context.store.swap(
                &owner.key,
                self.at,
                record.to_write(version, change.response.clone(), change.durable),
            );
            // Set first, because this future can be dropped in mid-write.
            let was_in_doubt = std::mem::replace(&mut self.in_doubt, true);
            if swapping.await? {
                (self.at, self.in_doubt, self.wrote_paid) = (version, false, is_paid);
                return Ok(());
            }
            self.in_doubt = was_in_doubt;
            Box::pin(self.catch_up(owner)).await?;
        }
    }

    pub(super) async fn remove(&mut self, owner: &Owner) -> Result<(), WriteError> {
        while !owner.context.store.remove(&owner.key, self.at).await? {
            self.catch_up(owner).await?;
        }
        Ok(())
    }

    /// After a refused write: goes on only if what came between was an earlier write of this owner's.
    async fn catch_up(&mut self, owner: &Owner) -> Result<(), WriteError> {
        if self.in_doubt
            && let Some(entry) = owner.context.store.get(&owner.key, Fetch::Record).await?
            && self.versions.made(entry.version())
            && entry.version() != self.at
        {
            self.at = entry.version();
            return Ok(());
        }
        Err(WriteError::Lost)
    }
}
