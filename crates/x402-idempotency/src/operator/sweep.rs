use std::{future::ready, time::Duration};

use futures_util::{
    StreamExt,
    future::{OptionFuture, join, join4},
    stream,
};
use tracing::Instrument;

use super::{
    actions::Operator,
    error::OperatorError,
    inspection::{Inspection, Page},
};
use crate::{
    base::{Key, bounded, from_unix, telemetry},
    engine::{Resolution, Resolver},
};

/// How many purchases a sweep asks the resolver about at once.
const CONCURRENCY: usize = 4;

/// What one [sweep](Operator::sweep) did.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sweep {
    /// How many purchases proved to be paid.
    pub settled: usize,
    /// How many proved never to be, and were released.
    pub released: usize,
    /// How many stay unresolved.
    pub unresolved: usize,
    /// How many open records could not be read.
    pub unreadable: usize,
    /// How many sales are still not in the ledger, because it failed or this sweeper has none.
    pub unbooked: usize,
    /// The age of the oldest that stays unresolved.
    pub oldest: Option<Duration>,
}

impl Sweep {
    fn count_unresolved(&mut self, age: Duration) {
        self.unresolved += 1;
        self.oldest = self.oldest.max(Some(age));
    }
}

impl Operator {
    /// [Resolves](Self::resolve) every unresolved purchase of this namespace that `resolver` has
    /// proof about. It also books the sales that the ledger lacks, calls the fulfilment hook for those that are due,
    /// and deletes expired bodies from the body store. It is safe to run on every replica at once.
    pub async fn sweep(&self, resolver: &dyn Resolver) -> Result<Sweep, OperatorError> {
        let chores = async {
            _ = self.survey().await;
            self.fulfil_all_due().await;
            self.0.delete_expired_bodies().await;
        };
        let resolved = join(self.resolve_all(resolver), chores).await.0?;
        let Sweep { unreadable, unbooked, .. } = self.survey().await?;
        Ok(Sweep { unreadable, unbooked, ..resolved })
    }

    /// Sweeps now, and again each `interval` after the last ended, until
    /// [`shutdown`](crate::Idempotency::shutdown). Spawn it.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use x402_idempotency::{ByHand as resolver, Idempotency, store::MemoryStore};
    /// # #[tokio::main] async fn main() {
    /// # let idempotency = Idempotency::new(MemoryStore::default());
    /// tokio::spawn(idempotency.operator().sweep_every(Duration::from_secs(60), resolver));
    /// # }
    /// ```
    pub async fn sweep_every(self, interval: Duration, resolver: impl Resolver) {
        // A node, a hook or a body store can be slow, and none must hold up the others or the gauges.
        let report = |swept: Result<Sweep, _>| {
            _ = swept.inspect_err(|error: &OperatorError| tracing::warn!(%error, "a sweep failed"))
        };
        let chores = join4(
            repeat(interval, || async { report(self.resolve_all(&resolver).await) }),
            repeat(interval, || async { report(self.survey().await) }),
            repeat(interval, || self.fulfil_all_due()),
            repeat(interval, || self.0.delete_expired_bodies()),
        );
        self.0.background.stopping.run_until_cancelled(chores).await;
    }

    async fn resolve_all(&self, resolver: &dyn Resolver) -> Result<Sweep, OperatorError> {
        let (mut sweep, mut after) = (Sweep::default(), None);
        loop {
            let page = self.own_page(after).await?;
            let resolving = |purchase| self.sweep_one(purchase, resolver);
            let mut results = stream::iter(page.purchases).map(resolving).buffered(CONCURRENCY);
            while let Some((age, result)) = results.next().await {
                match result {
                    Ok(Resolution::Settled { .. }) => sweep.settled += 1,
                    Ok(Resolution::Never) => sweep.released += 1,
                    // A retry or another sweeper got there first.
                    Err(OperatorError::Changed) => {}
                    Ok(Resolution::Open) | Err(_) => sweep.count_unresolved(age),
                }
            }
            after = page.next;
            if after.is_none() {
                return Ok(sweep);
            }
        }
    }

    /// Books what the ledger lacks, and sets the gauges. It asks no node.
    async fn survey(&self) -> Result<Sweep, OperatorError> {
        let (mut sweep, mut after) = (Sweep::default(), None);
        loop {
            let page = self.own_page(after).await?;
            sweep.unreadable += page.unreadable.len();
            page.purchases.iter().for_each(|purchase| sweep.count_unresolved(self.age_of(purchase)));
            // Once the ledger has failed, each further try would cost a timeout.
            let is_worth_trying = sweep.unbooked == 0;
            sweep.unbooked += page.unbooked.len();
            if is_worth_trying {
                let bookings =
                    stream::iter(page.unbooked).map(|it| self.0.book(it.key(), it.idle_at(), it.record));
                let booked = bookings.buffered(CONCURRENCY).take_while(|booked| ready(booked.is_ok()));
                sweep.unbooked -= booked.count().await;
            }
            after = page.next;
            if after.is_none() {
                telemetry::sweep(sweep.unresolved, sweep.oldest.unwrap_or_default(), sweep.unreadable);
                telemetry::unbooked(sweep.unbooked);
                OptionFuture::from(self.0.books.as_ref().map(|books| books.report_backlog())).await;
                return Ok(sweep);
            }
        }
    }

    async fn fulfil_all_due(&self) {
        OptionFuture::from(self.0.books.as_ref().map(|books| books.fulfil_all_due())).await;
    }

    async fn own_page(&self, after: Option<Key>) -> Result<Page, OperatorError> {
        let mut page = self.unresolved(after).await?;
        page.purchases.retain(|purchase| purchase.namespace() == self.0.settings.namespace);
        page.unbooked.retain(|purchase| purchase.namespace() == self.0.settings.namespace);
        Ok(page)
    }

    fn age_of(&self, purchase: &Inspection) -> Duration {
        from_unix(self.0.now()).duration_since(purchase.claimed_at()).unwrap_or_default()
    }

    async fn sweep_one(
        &self,
        purchase: Inspection,
        resolver: &dyn Resolver,
    ) -> (Duration, Result<Resolution, OperatorError>) {
        let age = self.age_of(&purchase);
        if let Some(line) = purchase.record.line() {
            self.0.keep_line(line).await;
        }
        let span = tracing::info_span!("sweep", key = %purchase.key());
        (age, self.resolve(&purchase, resolver).instrument(span).await)
    }
}

async fn repeat<F: Future<Output = ()>>(interval: Duration, chore: impl Fn() -> F) {
    loop {
        chore().await;
        tokio::time::sleep(bounded(interval)).await;
    }
}
