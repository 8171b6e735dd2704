//! The ways in which an owner is done with a record: paid, released, or left for the next.

use bytes::Bytes;
use tokio::time::Instant;

use super::{
    super::event::Event,
    held::{Held, WriteError},
    owner::Lease,
};
use crate::{
    base::Digest,
    protocol::{Receipt, ReceiptHeader},
    record::{Delivery, Late, Record},
    store::{Entry, Fetch, StoreError},
};

/// What an owner leaves for a retry. With no response to store, a staged one stays.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Kept {
    Response(Bytes),
    /// The buyer is owed a response.
    Owed,
    /// The buyer has had the response, and it cannot be stored.
    Nothing,
}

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
        let record = &mut self.held.lock().await.record;
        if record.receipt().is_none() {
            self.context.raise(if recovered { "recovered" } else { "settled" }, || Event::Settled {
                key: self.key,
                receipt: decoded(&receipt),
                authorization: record.authorization().map(Box::new),
                recovered,
            });
        }
        record.settle(receipt, payment, payer);
    }

    /// Writes that the purchase is paid, keeping the lease, unless the store knows already.
    pub(crate) async fn write_paid(&self) -> Result<Recorded, StoreError> {
        let mut held = self.held.lock().await;
        if held.wrote_paid { Ok(Recorded::Ours) } else { self.record_outcome(&mut held, None).await }
    }

    /// The last write of a purchase that was served. If it fails it is retried in the background.
    pub(crate) async fn finish(&self, kept: Kept) -> Result<Recorded, StoreError> {
        let recorded = self.try_finish(&kept).await;
        if recorded.is_err() {
            self.keep_trying(move |lease| {
                let kept = kept.clone();
                async move {
                    // A response can be what the store chokes on, and the receipt matters more.
                    if matches!(kept, Kept::Response(_)) {
                        lease.hold_as_owed().await;
                    }
                    lease.try_finish(&kept).await.is_ok()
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
        self.keep_trying(
            |lease| async move { !matches!(lease.try_release().await, Err(WriteError::Store(_))) },
        );
    }

    /// Gives up the lease and leaves the rest as it is. If that fails, the lease lapses by itself.
    pub(crate) async fn drop_lease(&self) {
        self.with_record(|record| record.set_lease(None)).await;
        _ = self.renew().await;
        self.context.waiters.wake(&self.key);
    }

    /// Drops the lease of a purchase whose money may have moved, and tells the seller.
    pub(crate) async fn leave_unresolved(&self) {
        tracing::warn!("the payment is unresolved");
        self.context.raise("unresolved", || Event::Unresolved { key: self.key });
        self.drop_lease().await;
    }

    /// Writes the payment without the response, under a lease, so that retries wait for that.
    async fn hold_as_owed(&self) {
        let is_paid = self.with_record(|record| {
            let is_owed = record.finish(Delivery::Owed).is_ok() && record.receipt().is_some();
            record.set_lease(Some(self.context.settings.lease));
            is_owed
        });
        if is_paid.await {
            _ = self.write_paid().await;
        }
    }

    async fn try_release(&self) -> Result<(), WriteError> {
        let released = self.held.lock().await.remove(&self.context.store).await;
        self.context.waiters.wake(&self.key);
        released
    }

    async fn try_finish(&self, mut kept: &Kept) -> Result<Recorded, StoreError> {
        let mut held = self.held.lock().await;
        let recorded = loop {
            let (delivery, response) = match kept {
                Kept::Response(response) => (Delivery::Stored, Some(response)),
                Kept::Owed => (Delivery::Owed, None),
                Kept::Nothing => (Delivery::NotKept, None),
            };
            held.record.finish(delivery)?;
            match self.record_outcome(&mut held, response).await {
                // The receipt matters more. Nothing says that the response arrives, so it stays owed.
                Err(StoreError::Full) if response.is_some() => kept = const { &Kept::Owed },
                recorded => break recorded?,
            }
        };
        if let (Recorded::Nobodys, Some(receipt)) = (&recorded, held.record.receipt()) {
            let receipt = decoded(receipt);
            tracing::error!(transaction = ?receipt.transaction(), "a payment settled, and no record matches it");
            self.context.raise("orphaned", || Event::Orphaned { key: self.key, receipt });
        }
        self.context.waiters.wake(&self.key);
        Ok(recorded)
    }

    /// Writes the owner's view. If that is of a payment, a lost lease does not stop it.
    async fn record_outcome(
        &self,
        held: &mut Held,
        response: Option<&Bytes>,
    ) -> Result<Recorded, StoreError> {
        let store = &self.context.store;
        loop {
            match held.swap(store, None, response).await {
                Ok(()) => return Ok(Recorded::Ours),
                Err(WriteError::Store(error)) => return Err(error),
                Err(WriteError::Lost) => {}
            }
            let Some(entry) = store.get(&self.key, Fetch::WithResponse).await? else {
                return Ok(Recorded::Nobodys);
            };
            match Record::decode(entry.record()).map(|theirs| held.record.reconcile(&theirs, entry.age())) {
                Ok(Late::Overwrite) => held.at = entry.version(),
                Ok(Late::Yield) => return Ok(Recorded::Theirs(entry)),
                Ok(Late::Orphan) | Err(_) => return Ok(Recorded::Nobodys),
            }
        }
    }

    fn keep_trying<F: Future<Output = bool> + Send>(&self, done: impl Fn(Self) -> F + Send + Sync + 'static) {
        // An attempt that ended at its deadline still gets a while to say so.
        let until = self.deadline.max(Instant::now() + self.context.settings.lease);
        let lease = self.clone();
        self.context.keep_trying(until, move || done(lease.clone()));
    }
}

fn decoded(receipt: &ReceiptHeader) -> Receipt {
    receipt.decode().unwrap_or_else(|| Receipt::proven("", "", None))
}
