use std::{
    future::poll_fn,
    panic::{AssertUnwindSafe, catch_unwind},
    pin::pin,
    sync::Arc,
    task::Poll,
    time::Duration,
};

use bytes::Bytes;
use tokio::{
    sync::{Mutex, MutexGuard},
    task::coop::unconstrained,
    time::{Instant, sleep, sleep_until},
};

use super::{
    super::context::Context,
    ending::retry,
    held::{Change, Held, Versions},
};
use crate::{
    base::{Key, Permit, Version},
    record::{Record, State},
    store::{Entry, ResponseWrite, StoreError},
};

#[derive(Clone)]
pub(crate) struct Lease(pub(super) Arc<Owner>);

pub(super) struct Owner {
    pub(super) context: Arc<Context>,
    pub(super) key: Key,
    pub(super) deadline: Instant,
    /// Locked across each write, so that a renewal never races its own owner.
    held: Mutex<Held>,
}

pub(crate) enum Claim<'a> {
    Won(Won<'a>),
    Found(Entry),
}

/// A claim that landed. It becomes a [`Lease`] when it is given the record that was claimed.
pub(crate) struct Won<'a> {
    context: &'a Arc<Context>,
    key: Key,
    versions: Versions,
    written: Version,
    deadline: Duration,
}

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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Interrupted {
    Panic,
    Deadline,
}

impl Won<'_> {
    pub(crate) fn hold(self, record: Record) -> Lease {
        Lease(Arc::new(Owner {
            context: self.context.clone(),
            key: self.key,
            deadline: Instant::now() + self.deadline,
            held: Mutex::new(Held::new(self.versions, self.written, record)),
        }))
    }
}

impl Lease {
    /// Claims an absent purchase.
    pub(crate) async fn claim<'a>(
        context: &'a Arc<Context>,
        key: Key,
        record: &Record,
        deadline: Duration,
    ) -> Result<Claim<'a>, StoreError> {
        let mut versions = Versions::new();
        let written = versions.next();
        // On a plain route the claim is the last write before money moves.
        let is_last = matches!(record.state, State::Settling(_));
        let inserting = context.store.insert(&key, record.to_write(written, ResponseWrite::Clear, is_last));
        match inserting.await {
            Ok(None) => Ok(Claim::Won(Won { context, key, versions, written, deadline })),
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
        record.lease = Some(context.settings.lease);
        let lease = Won { context, key, versions: Versions::new(), written: at, deadline }.hold(record);
        lease.renew().await?;
        Ok(lease)
    }

    pub(crate) fn key(&self) -> Key {
        self.0.key
    }

    /// Reads the record, or notes something in it for the next write.
    pub(crate) async fn with_record<T>(&self, access: impl FnOnce(&mut Record) -> T) -> T {
        access(&mut self.held().await.record)
    }

    /// The write before money moves. The record changes only if the write surely landed.
    pub(crate) async fn write_ahead(
        &self,
        change: impl FnOnce(&mut Record),
        staged: Option<Bytes>,
    ) -> Result<(), WriteError> {
        let mut held = self.held().await;
        let mut record = held.record.clone();
        change(&mut record);
        let write = |response| Change { record: Some(&record), response, durable: true };
        let response = staged
            .map_or(ResponseWrite::Keep, |staged| ResponseWrite::Put(staged, record.retention.response));
        let result = match held.swap(&self.0, write(&response)).await {
            // A response that is not staged is owed after a crash, which costs only a free run.
            Err(WriteError::Store(StoreError::Full)) if matches!(response, ResponseWrite::Put(..)) => {
                held.swap(&self.0, write(&ResponseWrite::Keep)).await
            }
            result => result,
        };
        result.map(|()| held.record = record)
    }

    /// Runs `work` up to the deadline, renewing the lease meanwhile.
    pub(crate) async fn working<T>(&self, work: impl Future<Output = T>) -> Result<T, Interrupted> {
        let mut work = pin!(work);
        let mut keeping = None;
        poll_fn(|cx| match catch_unwind(AssertUnwindSafe(|| work.as_mut().poll(cx))) {
            Ok(Poll::Ready(output)) => Poll::Ready(Ok(output)),
            Ok(Poll::Pending) => {
                // Unconstrained, since work that uses up the task's budget must not starve its lease.
                let keeping =
                    keeping.get_or_insert_with(|| Box::pin(unconstrained(self.keep_until_deadline())));
                keeping.as_mut().poll(cx).map(|()| Err(Interrupted::Deadline))
            }
            Err(_) => Poll::Ready(Err(Interrupted::Panic)),
        })
        .await
    }

    async fn keep_until_deadline(&self) {
        let renewing = async {
            // It goes on after a loss, because an owner that learns of a payment can regain the record.
            loop {
                sleep(self.0.context.settings.lease / 3).await;
                if matches!(self.renew().await, Err(WriteError::Lost)) {
                    tracing::debug!("the lease is lost");
                }
            }
        };
        tokio::select! {
            biased;
            () = sleep_until(self.0.deadline) => {}
            () = renewing => {}
        }
    }

    pub(super) async fn renew(&self) -> Result<(), WriteError> {
        self.held().await.swap(&self.0, Change::own(&ResponseWrite::Keep)).await
    }

    pub(super) async fn held(&self) -> MutexGuard<'_, Held> {
        match self.0.held.try_lock() {
            Ok(held) => held,
            // Rare, and waiting would add its size to every caller's future.
            Err(_) => Box::pin(self.0.held.lock()).await,
        }
    }
}

/// Takes back a plain claim that may have landed. Left there, it would read as a payment in doubt.
fn withdraw(context: &Arc<Context>, key: Key, version: Version, deadline: Duration) {
    let Some(permit) = Permit::of(&context.withdrawals, 1) else { return };
    let store = context.clone();
    context.spawn(async move {
        let _permit = permit;
        // The claim can still be on its way, so finding nothing settles it only after a while.
        let settled_at = Instant::now() + store.settings.lease;
        retry(&store, Instant::now() + deadline, || async {
            store
                .store
                .remove(&key, version)
                .await
                .is_ok_and(|removed| removed || Instant::now() >= settled_at)
        })
        .await;
    });
}
