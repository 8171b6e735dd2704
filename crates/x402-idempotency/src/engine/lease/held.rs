use bytes::Bytes;
use tokio::sync::oneshot;

use crate::{
    base::{Key, Version},
    purchase::{Record, WrongState},
    store::{Fetch, StoreClient, StoreError},
};

#[derive(Debug)]
pub(crate) enum WriteError {
    /// Somebody else wrote the record, or it expired.
    Lost,
    Store(StoreError),
}

impl From<StoreError> for WriteError {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

impl From<WrongState> for WriteError {
    fn from(cause: WrongState) -> Self {
        Self::Store(cause.into())
    }
}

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
    key: Key,
    versions: Versions,
    /// The version that the store had, as far as the owner knows.
    pub(super) at: Version,
    /// Whether a write was sent whose fate is unknown.
    in_doubt: bool,
    pub(super) record: Record,
    /// Whether the store knows that the purchase is paid.
    pub(super) wrote_paid: bool,
    /// Whether the store has the response that this owner is sending.
    pub(super) is_stored: bool,
    /// Whether it has written over a successor whose response is stored, and may have been replayed.
    pub(super) keeps_successors_response: bool,
    /// Whether a renewal has found that somebody else wrote the record.
    pub(super) was_overtaken: bool,
    /// Whether the lease is kept until the response has been sent.
    pub(super) is_sending: bool,
    /// Whether it is too late for news that the payment has no record.
    pub(super) is_accounted_for: bool,
    /// Calls off the booking that was begun when the payment settled.
    pub(super) announcement: Option<oneshot::Sender<()>>,
}

impl Held {
    pub(super) fn new(key: Key, versions: Versions, at: Version, record: Record) -> Self {
        Self {
            key,
            versions,
            at,
            in_doubt: false,
            record,
            wrote_paid: false,
            is_stored: false,
            keeps_successors_response: false,
            was_overtaken: false,
            is_sending: false,
            is_accounted_for: false,
            announcement: None,
        }
    }

    /// The version at which the store had this paid record with no lease, if the owner is sure of one.
    pub(super) fn stored_at(&self) -> Option<Version> {
        (self.wrote_paid && !self.in_doubt && !self.record.has_lease()).then_some(self.at)
    }

    /// Writes the owner's view or, durably, the one `ahead` of it.
    pub(super) async fn swap(
        &mut self,
        store: &StoreClient,
        ahead: Option<&Record>,
        response: Option<&Bytes>,
    ) -> Result<(), WriteError> {
        loop {
            let version = self.versions.next();
            let record = ahead.unwrap_or(&self.record);
            let is_paid = record.receipt().is_some();
            let write = record.to_write(version, response, ahead.is_some());
            // Set first, because this future can be dropped in mid-write.
            let was_in_doubt = std::mem::replace(&mut self.in_doubt, true);
            if store.swap(&self.key, self.at, write).await? {
                (self.at, self.in_doubt, self.wrote_paid) = (version, false, is_paid);
                return Ok(());
            }
            self.in_doubt = was_in_doubt;
            self.catch_up(store).await?;
        }
    }

    pub(super) async fn remove(&mut self, store: &StoreClient) -> Result<(), WriteError> {
        while !store.remove(&self.key, self.at).await? {
            self.catch_up(store).await?;
        }
        Ok(())
    }

    /// After a refused write: goes on only if what came between was an earlier write of this owner's.
    async fn catch_up(&mut self, store: &StoreClient) -> Result<(), WriteError> {
        if self.in_doubt
            && let Some(entry) = store.get(&self.key, Fetch::Record).await?
            && self.versions.made(entry.version())
            && entry.version() != self.at
        {
            self.at = entry.version();
            return Ok(());
        }
        Err(WriteError::Lost)
    }
}
