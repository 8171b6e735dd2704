//! The conformance suite fails a store with any one fault, and names the check for it.

use std::{sync::Mutex, time::Duration};

use async_trait::async_trait;
use futures_util::future::join_all;
use x402_idempotency::store::{
    Entry, Fetch, Key, MemoryStore, ResponseWrite, Store, StoreError, Version, Write,
};
use x402_idempotency_testkit::conformance::{check, check_full};

use crate::support::HOUR;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    InsertIsNotAtomic,
    SwapIsNotAtomic,
    IgnoresVersion,
    ResentSwapFails,
    RecordsNeverExpire,
    RecordsExpireEarly,
    ResponsesNeverExpire,
    KeepClears,
    AgeStandsStill,
    PagesOverlap,
    ListsOnePage,
    FullIsUnavailable,
    EvictsRecords,
}

struct Broken {
    fault: Fault,
    inner: MemoryStore,
    inserted: Mutex<Vec<(Key, Version)>>,
}

impl Broken {
    fn new(fault: Fault, inner: MemoryStore) -> Self {
        Self { fault, inner, inserted: Mutex::default() }
    }

    fn spoil(&self, write: Write) -> Write {
        match (self.fault, write.ttl(), write.response().clone()) {
            (Fault::RecordsNeverExpire, Some(_), _) => write.with_ttl(HOUR),
            (Fault::RecordsExpireEarly, Some(ttl), _) => write.with_ttl(ttl / 100),
            (Fault::ResponsesNeverExpire, _, ResponseWrite::Put(bytes, _)) => {
                write.with_response(ResponseWrite::Put(bytes, HOUR))
            }
            (Fault::KeepClears, _, ResponseWrite::Keep) => write.with_response(ResponseWrite::Clear),
            _ => write,
        }
    }

    async fn version(&self, key: &Key) -> Option<Version> {
        self.inner.get(key, Fetch::Record).await.unwrap().map(|entry| entry.version())
    }

    /// Takes a while, and then writes whatever is there.
    async fn overwrite(&self, key: &Key, write: Write) {
        tokio::time::sleep(Duration::from_millis(2)).await;
        if let Some(found) = self.inner.insert(key, write.clone()).await.unwrap() {
            self.inner.swap(key, found.version(), write).await.unwrap();
        }
    }
}

#[async_trait]
impl Store for Broken {
    async fn insert(&self, key: &Key, write: Write) -> Result<Option<Entry>, StoreError> {
        if self.fault == Fault::InsertIsNotAtomic && self.version(key).await.is_none() {
            self.overwrite(key, write).await;
            return Ok(None);
        }
        self.inserted.lock().unwrap().push((*key, write.version()));
        match (self.inner.insert(key, self.spoil(write)).await, self.fault) {
            (Err(_), Fault::FullIsUnavailable) => Err(StoreError::unavailable("no room")),
            (Err(full), Fault::EvictsRecords) => {
                let (old, version) = self.inserted.lock().unwrap()[1];
                self.inner.remove(&old, version).await?;
                Err(full)
            }
            (outcome, _) => outcome,
        }
    }

    async fn get(&self, key: &Key, fetch: Fetch) -> Result<Option<Entry>, StoreError> {
        Ok(self.inner.get(key, fetch).await?.map(|entry| match self.fault {
            Fault::AgeStandsStill => {
                Entry::new(entry.version(), entry.record().clone(), entry.response().cloned(), Duration::ZERO)
            }
            _ => entry,
        }))
    }

    async fn swap(&self, key: &Key, expected: Version, write: Write) -> Result<bool, StoreError> {
        match (self.fault, self.version(key).await) {
            (Fault::SwapIsNotAtomic, Some(found)) if found == expected => {
                self.overwrite(key, write).await;
                Ok(true)
            }
            (Fault::IgnoresVersion, Some(found)) => self.inner.swap(key, found, write).await,
            (Fault::ResentSwapFails, Some(found)) if found == write.version() => Ok(false),
            _ => self.inner.swap(key, expected, self.spoil(write)).await,
        }
    }

    async fn remove(&self, key: &Key, expected: Version) -> Result<bool, StoreError> {
        self.inner.remove(key, expected).await
    }

    async fn list_open(&self, after: Option<&Key>, limit: usize) -> Result<Vec<Key>, StoreError> {
        match self.fault {
            Fault::PagesOverlap => self.inner.list_open(None, limit).await,
            Fault::ListsOnePage if after.is_some() => Ok(Vec::new()),
            _ => self.inner.list_open(after, limit).await,
        }
    }

    async fn age(&self) -> Result<Duration, StoreError> {
        self.inner.age().await
    }
}

#[tokio::test]
async fn each_fault_fails_its_check() {
    let cases = [
        (Fault::InsertIsNotAtomic, "one_insert_wins"),
        (Fault::SwapIsNotAtomic, "one_swap_or_removal_wins"),
        (Fault::SwapIsNotAtomic, "no_update_is_lost_or_torn"),
        (Fault::IgnoresVersion, "stale_version_changes_nothing"),
        (Fault::ResentSwapFails, "write_sent_twice_has_one_effect"),
        (Fault::RecordsNeverExpire, "record_expires_on_time"),
        (Fault::RecordsNeverExpire, "swap_replaces_the_expiry"),
        (Fault::RecordsExpireEarly, "record_expires_on_time"),
        (Fault::ResponsesNeverExpire, "response_expires_before_its_record"),
        (Fault::KeepClears, "response_is_kept_replaced_or_cleared"),
        (Fault::AgeStandsStill, "ages_follow_the_clock"),
        (Fault::PagesOverlap, "pages_are_ordered_and_complete"),
        (Fault::ListsOnePage, "listing_while_writing_misses_nothing"),
    ];
    join_all(cases.map(async |(fault, name)| {
        let failures = check(Broken::new(fault, MemoryStore::default())).await.expect_err(name);
        assert!(failures.checks().any(|check| check == name), "{fault:?}: {failures}");
    }))
    .await;
}

#[tokio::test]
async fn store_that_mishandles_being_full_fails() {
    for (fault, reason) in
        [(Fault::FullIsUnavailable, "not `Full`"), (Fault::EvictsRecords, "record was absent")]
    {
        let failures = check_full(Broken::new(fault, MemoryStore::with_budget(1 << 20))).await.unwrap_err();
        assert!(failures.to_string().contains(reason), "{failures}");
    }
}
