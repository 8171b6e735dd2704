//! Becoming a record's owner, and staying it.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::FutureExt;
use tokio::{
    sync::Mutex,
    task::coop::unconstrained,
    time::{Instant, sleep, timeout_at},
};

use super::held::{Held, Versions, WriteError};
use crate::{
    base::{Key, Permit, Version},
    engine::context::Context,
    purchase::{Mark, Record, WrongState},
    store::{Entry, Fetch, ResponseWrite, StoreError},
};

#[derive(Clone)]
pub(crate) struct Lease {
    pub(super) context: Arc<Context>,
    pub(crate) key: Key,
    pub(super) deadline: Instant,
    /// Locked across each write, so that a renewal never races its own owner.
    pub(super) held: Arc<Mutex<Held>>,
}

pub(crate) enum Claim {
    Won(Lease),
    Found(Entry),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Interrupted {
    Panic,
    Deadline,
}

impl Lease {
    /// Claims an absent purchase.
    pub(crate) async fn claim(
        context: &Arc<Context>,
        key: Key,
        record: Record,
        deadline: Duration,
        is_likely_new: bool,
    ) -> Result<Claim, StoreError> {
        let mut versions = Versions::new();
        let written = versions.next();
        // On a plain route the claim is the last write before money moves.
        let is_last = record.presentations().is_some();
        let write = record.to_write(written, None, is_last).with_response(ResponseWrite::Clear);
        match context.store.insert(&key, if is_likely_new { write.likely_new() } else { write }).await {
            Ok(None) => Ok(Claim::Won(Self::new(context, key, deadline, versions, written, record))),
            Ok(Some(entry)) => Ok(Claim::Found(entry)),
            Err(error) => {
                if matches!(error, StoreError::Unavailable(_)) && is_last {
                    withdraw(context, key, written, deadline);
                }
                Err(error)
            }
        }
    }

    /// Takes over a record that has no live owner, writing it as `record`.
    pub(crate) async fn take(
        context: &Arc<Context>,
        key: Key,
        at: Version,
        mut record: Record,
        deadline: Duration,
    ) -> Result<Self, WriteError> {
        record.set_lease(Some(context.settings.lease));
        let lease = Self::new(context, key, deadline, Versions::new(), at, record);
        lease.renew().await?;
        Ok(lease)
    }

    /// For a request that takes no lease, and may yet have something to write.
    pub(crate) fn untaken(
        context: &Arc<Context>,
        key: Key,
        at: Version,
        mut record: Record,
        deadline: Duration,
    ) -> Self {
        record.set_lease(None);
        Self::new(context, key, deadline, Versions::new(), at, record)
    }

    /// Says that the response being sent came from the store.
    pub(crate) async fn replaying(self) -> Self {
        let mut held = self.held.lock().await;
        (held.is_stored, held.is_accounted_for) = (true, true);
        drop(held);
        self
    }

    /// Says that a response is about to be stored, and sent to `caller`.
    pub(crate) async fn begin_sending(&self, caller: Mark) {
        let mut held = self.held.lock().await;
        held.record.begin_sending(caller, self.context.settings.lease);
        held.is_sending = held.record.sends_under_lease();
    }

    /// Reads the record, or notes something in it for the next write.
    pub(crate) async fn with_record<T>(&self, access: impl FnOnce(&mut Record) -> T) -> T {
        access(&mut self.held.lock().await.record)
    }

    /// The write before money moves. The record changes only if the write surely landed.
    pub(crate) async fn write_ahead(
        &self,
        change: impl FnOnce(&mut Record) -> Result<(), WrongState>,
        staged: Option<&Bytes>,
    ) -> Result<(), WriteError> {
        let (store, mut held) = (&self.context.store, self.held.lock().await);
        let mut record = held.record.clone();
        change(&mut record)?;
        match held.swap(store, Some(&record), staged).await {
            // A response that is not staged is owed after a crash, which costs only a free run.
            Err(WriteError::Store(StoreError::Full)) if staged.is_some() => {
                held.swap(store, Some(&record), None).await?;
            }
            result => result?,
        }
        held.record = record;
        Ok(())
    }

    /// Runs `work` up to the deadline, renewing the lease meanwhile. A future that came ready made would be held twice.
    pub(crate) async fn working<F: Future>(
        &self,
        work: impl FnOnce() -> F,
    ) -> Result<F::Output, Interrupted> {
        tokio::select! {
            biased;
            output = AssertUnwindSafe(work()).catch_unwind() => output.map_err(|_| Interrupted::Panic),
            // Unconstrained, since work that uses up the task's budget must not starve its lease.
            _ = unconstrained(timeout_at(self.deadline, self.keep_renewing())) => Err(Interrupted::Deadline),
        }
    }

    /// The record as somebody else has left it, if this owner knows that it was overtaken.
    pub(crate) async fn successors_record(&self) -> Option<Record> {
        self.held.lock().await.was_overtaken.then_some(())?;
        Record::decode(self.context.store.get(&self.key, Fetch::Record).await.ok()??.record()).ok()
    }

    /// Writes the owner's view as it is.
    pub(crate) async fn renew(&self) -> Result<(), WriteError> {
        self.held.lock().await.swap(&self.context.store, None, None).await
    }

    /// It goes on after a loss, because an owner that learns of a payment can regain the record.
    pub(super) async fn keep_renewing(&self) {
        loop {
            sleep(self.context.settings.lease / 3).await;
            if matches!(self.renew().await, Err(WriteError::Lost)) {
                self.held.lock().await.was_overtaken = true;
                tracing::debug!("the lease is lost");
            }
        }
    }

    fn new(
        context: &Arc<Context>,
        key: Key,
        deadline: Duration,
        versions: Versions,
        at: Version,
        record: Record,
    ) -> Self {
        let held = Arc::new(Mutex::new(Held::new(key, versions, at, record)));
        Self { context: context.clone(), key, deadline: Instant::now() + deadline, held }
    }
}

/// Takes back a plain claim that may have landed. Left there, it would read as a payment in doubt.
fn withdraw(context: &Arc<Context>, key: Key, version: Version, deadline: Duration) {
    let Some(permit) = Permit::of(&context.limits.withdrawals, 1) else { return };
    // The claim can still be on its way, so finding nothing settles it only after a while.
    let settled_at = Instant::now() + context.settings.lease;
    let held = Arc::new((context.clone(), permit));
    context.background.keep_trying(Instant::now() + deadline, move || {
        let held = held.clone();
        async move {
            held.0.store.remove(&key, version).await.is_ok_and(|gone| gone || Instant::now() >= settled_at)
        }
    });
}
