//! The ways in which an owner is done with a record: paid, released, or left for the next.

use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Instant, sleep};

use super::{
    super::{context::Context, event::Event},
    held::{Change, Held},
    owner::{Lease, WriteError},
};
use crate::{
    base::{Digest, within},
    protocol::{Receipt, ReceiptHeader},
    record::{Delivery, Late, Record, State},
    store::{Entry, Fetch, ResponseWrite, StoreError},
};

/// Whose account of a paid purchase the store ends up with.
pub(crate) enum Recorded {
    Ours,
    /// A successor got there first.
    Theirs(Entry),
    Nobodys,
}

impl Lease {
    /// Notes that the purchase is paid, for the next write, and tells the seller.
    pub(crate) async fn note_paid(
        &self,
        receipt: ReceiptHeader,
        payment: Digest,
        payer: Option<String>,
        recovered: bool,
    ) {
        let record = &mut self.held().await.record;
        if record.paid().is_none() {
            self.0.context.raise(if recovered { "recovered" } else { "settled" }, || Event::Settled {
                key: self.0.key,
                receipt: decoded(&receipt),
                authorization: record.authorization().map(Box::new),
                recovered,
            });
        }
        record.payer = record.payer.take().or(payer);
        record.settle(receipt, payment);
    }

    /// Writes that the purchase is paid, keeping the lease, unless the store knows already.
    pub(crate) async fn write_paid(&self) -> Result<Recorded, StoreError> {
        let mut held = self.held().await;
        if held.wrote_paid {
            return Ok(Recorded::Ours);
        }
        self.record_outcome(&mut held, &ResponseWrite::Keep).await
    }

    /// The last write of a purchase that was served. If it fails it is retried in the background.
    ///
    /// With no response to store, a staged one stays, and is what a retry gets.
    pub(crate) async fn finish(&self, response: Result<Bytes, Delivery>) -> Result<Recorded, StoreError> {
        let recorded = self.try_finish(&response).await;
        if recorded.is_err() {
            let lease = self.clone();
            self.keep_trying(move || {
                let (lease, response) = (lease.clone(), response.clone());
                async move {
                    // A response can be what the store chokes on, and the receipt matters more.
                    if response.is_ok() {
                        lease.hold_as_owed().await;
                    }
                    lease.try_finish(&response).await.is_ok()
                }
            });
        }
        recorded
    }

    /// Removes the record, because nothing was charged. If the store fails it is retried in the background.
    pub(crate) async fn release(&self) -> Result<(), WriteError> {
        let released = self.try_release().await;
        if matches!(released, Err(WriteError::Store(_))) {
            self.release_later();
        }
        released
    }

    /// Releases without making the buyer wait for a store that has just failed.
    pub(crate) fn release_later(&self) {
        let lease = self.clone();
        self.keep_trying(move || {
            let lease = lease.clone();
            async move { !matches!(lease.try_release().await, Err(WriteError::Store(_))) }
        });
    }

    /// Gives up the lease and leaves the rest as it is. If that fails, the lease lapses by itself.
    pub(crate) async fn drop_lease(&self) {
        self.held().await.record.lease = None;
        _ = self.renew().await;
        self.0.context.waiters.wake(&self.0.key);
    }

    /// Steps aside from a purchase whose money may have moved, and tells the seller.
    pub(crate) async fn leave_unresolved(&self) {
        tracing::warn!("the payment is unresolved");
        self.0.context.raise("unresolved", || Event::Unresolved { key: self.0.key });
        self.drop_lease().await;
    }

    /// Writes the payment without the response, under a lease, so that retries wait for that.
    async fn hold_as_owed(&self) {
        let is_paid = self.with_record(|record| {
            record.finish(Delivery::Owed);
            record.lease = Some(self.0.context.settings.lease);
            record.paid().is_some()
        });
        if is_paid.await {
            _ = self.write_paid().await;
        }
    }

    async fn try_release(&self) -> Result<(), WriteError> {
        let released = self.held().await.remove(&self.0).await;
        self.0.context.waiters.wake(&self.0.key);
        released
    }

    async fn try_finish(&self, response: &Result<Bytes, Delivery>) -> Result<Recorded, StoreError> {
        let mut held = self.held().await;
        let mut response = response.as_ref().map_err(|delivery| *delivery);
        let recorded = loop {
            held.record.finish(response.err().unwrap_or(Delivery::Stored));
            let ttl = held.record.retention.response;
            let write = response.map_or(ResponseWrite::Keep, |bytes| ResponseWrite::Put(bytes.clone(), ttl));
            match self.record_outcome(&mut held, &write).await {
                // The receipt matters more. Nothing says that the response arrives, so it stays owed.
                Err(StoreError::Full) if response.is_ok() => response = Err(Delivery::Owed),
                recorded => break recorded?,
            }
        };
        if matches!(recorded, Recorded::Nobodys) {
            self.report_orphan(&held.record);
        }
        self.0.context.waiters.wake(&self.0.key);
        Ok(recorded)
    }

    /// Writes the owner's view. If that is of a payment, a lost lease does not stop it.
    async fn record_outcome(
        &self,
        held: &mut Held,
        response: &ResponseWrite,
    ) -> Result<Recorded, StoreError> {
        loop {
            match held.swap(&self.0, Change::own(response)).await {
                Ok(()) => return Ok(Recorded::Ours),
                Err(WriteError::Store(error)) => return Err(error),
                Err(WriteError::Lost) => {}
            }
            let found = Box::pin(self.0.context.store.get(&self.0.key, Fetch::WithResponse)).await?;
            let theirs = found.and_then(|entry| Some((Record::decode(entry.record()).ok()?, entry)));
            let (State::Paid(ours), Some((theirs, entry))) = (&mut held.record.state, theirs) else {
                return Ok(Recorded::Nobodys);
            };
            match Record::late(ours, &theirs, entry.age()) {
                Late::Orphan => return Ok(Recorded::Nobodys),
                Late::Yield => return Ok(Recorded::Theirs(entry)),
                Late::Overwrite { free_runs } => (ours.free_runs, held.at) = (free_runs, entry.version()),
            }
        }
    }

    fn report_orphan(&self, record: &Record) {
        if let Some(paid) = record.paid() {
            let receipt = decoded(&paid.receipt);
            tracing::error!(transaction = ?receipt.transaction(), "a payment settled, and no record matches it");
            self.0.context.raise("orphaned", || Event::Orphaned { key: self.0.key, receipt });
        }
    }

    fn keep_trying<F: Future<Output = bool> + Send>(&self, done: impl Fn() -> F + Send + Sync + 'static) {
        let context = self.0.context.clone();
        // An attempt that ended at its deadline still gets a while to say so.
        let until = self.0.deadline.max(Instant::now() + context.settings.lease);
        self.0.context.spawn(async move { retry(&context, until, done).await });
    }
}

/// Calls `done` until it is, with growing pauses. Shutdown cuts that short after one more lease.
pub(super) async fn retry<F: Future<Output = bool>>(context: &Context, until: Instant, done: impl Fn() -> F) {
    let trying = async {
        let mut pause = Duration::from_millis(50);
        while !done().await && Instant::now() < until {
            sleep(pause).await;
            pause = (pause * 2).min(Duration::from_secs(2));
        }
    };
    let mut trying = std::pin::pin!(trying);
    if context.stopping.run_until_cancelled(&mut trying).await.is_none() {
        within(context.settings.lease, trying).await;
    }
}

fn decoded(receipt: &ReceiptHeader) -> Receipt {
    receipt.decode().unwrap_or_else(|| Receipt::proven("", "", None))
}
