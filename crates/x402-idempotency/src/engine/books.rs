//! Gets sales into the ledger. No buyer waits for any of it.

use std::sync::Arc;

use tokio::time::Instant;

use super::context::Context;
use crate::{
    base::{BoxError, Key, Permit, Version},
    ledger::Sale,
    record::Record,
};

impl Context {
    /// Appends a record's sale. If the store has that record `at` a version with no owner, it is then closed.
    pub(crate) async fn book(
        &self,
        key: Key,
        at: Option<Version>,
        mut record: Record,
    ) -> Result<(), BoxError> {
        self.append(&record.sale(key)).await?;
        if let Some(at) = at {
            record.note_booked();
            record.set_lease(None);
            // Whoever wrote first left it open, if it still has to be.
            self.store.swap(&key, at, record.to_write(Version::random(), None, false)).await?;
        }
        Ok(())
    }

    /// Books a sale as soon as its money has moved, so that a long response does not hold up its fulfilment.
    pub(crate) fn announce(self: &Arc<Self>, sale: impl FnOnce() -> Sale) {
        self.keep_books(|context| {
            let sale = sale();
            async move {
                if context.append(&sale).await.is_ok() {
                    context.fulfil(sale).await;
                }
            }
        });
    }

    /// Books a sale that no record speaks of, so that no sweep would find it.
    pub(crate) fn book_unrecorded(self: &Arc<Self>, sale: Sale) {
        let Some(permit) = self.settings.ledger.as_ref().and_then(|_| Permit::of(&self.limits.bookings, 1))
        else {
            return self.settings.ledger.iter().for_each(|_| report_lost(&sale));
        };
        let held = Arc::new((self.clone(), Unbooked(Some(sale).into()), permit));
        self.keep_trying(Instant::now() + self.settings.record_ttl, move || {
            let held = held.clone();
            async move {
                let (context, Unbooked(waiting), _) = &*held;
                let Some(sale) = waiting.lock().await.clone() else { return true };
                let is_booked = context.append(&sale).await.is_ok();
                if is_booked {
                    waiting.lock().await.take();
                    context.fulfil(sale).await;
                }
                is_booked
            }
        });
    }

    /// Runs work for the ledger in the background. Past the limit it is left to the sweeper.
    pub(super) fn keep_books<F>(self: &Arc<Self>, work: impl FnOnce(Arc<Self>) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        if let Some(permit) = self.settings.ledger.as_ref().and_then(|_| Permit::of(&self.limits.bookings, 1))
        {
            let work = work(self.clone());
            self.spawn(async move { drop((work.await, permit)) });
        }
    }
}

/// Logs a sale that is given up on, since the log is then the only account of it.
struct Unbooked(tokio::sync::Mutex<Option<Sale>>);

impl Drop for Unbooked {
    fn drop(&mut self) {
        self.0.get_mut().iter().for_each(report_lost);
    }
}

fn report_lost(Sale { key, transaction, payer, amount, .. }: &Sale) {
    tracing::error!(%key, ?transaction, ?payer, ?amount, "a sale with no record could not be booked");
}
