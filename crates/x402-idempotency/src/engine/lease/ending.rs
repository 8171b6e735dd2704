//! The ways in which an owner is done with a record: paid, released, or left for the next.

use bytes::Bytes;
use tokio::time::Instant;

use super::{
    held::{Held, WriteError},
    owner::Lease,
};
use crate::{
    base::Digest,
    engine::context::Event,
    purchase::{Charged, Delivery, Late, Origin, Problem, Record, Sale, Sending, Showing, Successor},
    store::{Entry, Fetch, StoreError},
    x402::{Receipt, ReceiptHeader},
};

/// What an owner leaves for a retry. With no response to store, a staged one stays.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Kept {
    /// It stays owed until it is seen to be delivered.
    Response(Bytes),
    /// On a plain route a response counts as delivered once it is stored.
    Delivered(Bytes),
    /// No response.
    Owed,
    /// No response, and none is owed.
    Nothing,
}

impl Kept {
    fn response(&self) -> Option<&Bytes> {
        match self {
            Self::Response(response) | Self::Delivered(response) => Some(response),
            Self::Owed | Self::Nothing => None,
        }
    }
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
        let Held { record, announcement, .. } = &mut *self.held.lock().await;
        let is_news = record.receipt().is_none();
        if is_news {
            if self.context.books.is_some() {
                record.open_books(Origin::default());
            }
            record.note_terms(|| decoded(&receipt), recovered);
            self.context.raise(if recovered { "recovered" } else { "settled" }, || Event::Settled {
                key: self.key,
                receipt: decoded(&receipt),
                authorization: record.authorization().map(Box::new),
                recovered,
            });
        }
        record.settle(receipt, payment, payer);
        if let Some(books) = self.context.books.as_ref().filter(|_| is_news) {
            *announcement = Some(books.announce(record.sale(self.key)));
        }
    }

    /// Tells the ledger what became of the sale, and closes the record. The last thing that an owner does.
    pub(crate) async fn book(&self) {
        let mut held = self.held.lock().await;
        let announcement = held.announcement.take();
        let due = held.record.is_due().then(|| (held.stored_at(), held.record.clone()));
        drop(held);
        // A sweep makes up for a failure.
        if let Some((at, record)) = due.filter(|_| self.context.books.is_some())
            && self.context.book(self.key, at, record).await.is_ok()
            && let Some(announcement) = announcement
        {
            _ = announcement.send(());
        }
    }

    pub(crate) fn book_later(&self) {
        let lease = self.clone();
        self.context.books.as_ref().inspect(|books| books.in_background(async move { lease.book().await }));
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
                    if kept.response().is_some() {
                        lease.hold_as_owed().await;
                    }
                    lease.try_finish(&kept).await.is_ok()
                }
            });
        }
        recorded
    }

    /// Writes what became of the response, if that is news, and gives up the lease.
    pub(crate) async fn conclude(&self, showing: Showing, offers_rerun: bool) {
        let mut held = self.held.lock().await;
        held.is_sending = false;
        let sending = Sending { showing, is_stored: held.is_stored, offers_rerun };
        let is_news = held.record.note_sending(sending) || held.record.has_lease();
        drop(held);
        if is_news {
            _ = self.finish(Kept::Owed).await;
        }
        self.book_later();
    }

    /// Removes the record, because nothing was charged. If the store fails it is retried in the background.
    pub(crate) async fn release(&self) -> Result<(), WriteError> {
        let released = self.try_release().await;
        if matches!(released, Err(WriteError::Store(_))) {
            self.release_later();
        }
        released
    }

    /// Only once this succeeds may the buyer be told that nothing was charged: an owner that lost
    /// its lease may have a successor that was paid.
    pub(crate) async fn release_unpaid(&self) -> Result<(), Problem> {
        match self.release().await {
            Ok(()) => Ok(()),
            Err(WriteError::Lost) => Err(Problem::in_progress(self.context.charged(&self.key).await)),
            Err(WriteError::Store(error)) => Err(Problem::from(error).charged(Charged::Unknown)),
        }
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
            record.set_lease(Some(self.context.settings.lease));
            record.receipt().is_some()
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
        if !held.is_sending {
            held.record.set_lease(None);
        }
        if held.keeps_successors_response && kept.response().is_some() {
            kept = const { &Kept::Owed };
        }
        let recorded = loop {
            match kept {
                Kept::Delivered(_) => held.record.set_delivery(Delivery::Stored)?,
                Kept::Nothing => held.record.set_delivery(Delivery::NotKept)?,
                Kept::Response(_) | Kept::Owed => {}
            }
            let recorded = self.record_outcome(&mut held, kept.response()).await;
            if recorded.is_err() && matches!(kept, Kept::Delivered(_)) {
                held.record.set_delivery(Delivery::Owed)?;
            }
            match recorded {
                // The receipt matters more.
                Err(StoreError::Full) if kept.response().is_some() => kept = const { &Kept::Owed },
                recorded => break recorded?,
            }
        };
        held.is_stored |= kept.response().is_some() && matches!(recorded, Recorded::Ours);
        let is_news = !std::mem::replace(&mut held.is_accounted_for, true);
        if let (Recorded::Nobodys, Some(receipt), true) = (&recorded, held.record.receipt(), is_news) {
            let receipt = decoded(receipt);
            tracing::error!(transaction = ?receipt.transaction(), "a payment settled, and no record matches it");
            self.context.raise("orphaned", || Event::Orphaned { key: self.key, receipt });
            self.context.book_unrecorded(Sale { orphaned: true, ..held.record.sale(self.key) });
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
            let fetch = if held.is_stored { Fetch::Record } else { Fetch::WithResponse };
            let Some(entry) = store.get(&self.key, fetch).await? else { return Ok(Recorded::Nobodys) };
            let (age, has_response) = (entry.age(), held.is_stored || entry.response().is_some());
            let late = Record::decode(entry.record()).map(|record| {
                let late = held
                    .record
                    .reconcile(response.is_some(), &Successor { record: &record, age, has_response });
                held.keeps_successors_response |=
                    late == Late::Overwrite && record.receipt().is_some() && entry.response().is_some();
                late
            });
            match late {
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
        self.context.background.keep_trying(until, move || done(lease.clone()));
    }
}

fn decoded(receipt: &ReceiptHeader) -> Receipt {
    receipt.decode().unwrap_or_else(|| Receipt::proven("", "", None))
}
