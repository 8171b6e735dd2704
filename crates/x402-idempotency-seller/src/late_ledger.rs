//! A ledger that may be down at start-up. Its calls fail until it is reached, and sales wait in the store meanwhile.

use std::{
    ops::Range,
    sync::{Arc, OnceLock},
    time::Duration,
};

use async_trait::async_trait;
use tokio::time::{sleep, timeout};
use x402_idempotency::{
    BoxError,
    ledger::{Backlog, Day, Filter, Ledger, Sale, Subtotal},
    store::Key,
};
use x402_idempotency_sql::{ConnectError, SqlLedger, SqlStoreBuilder};

/// How long start-up waits, so that a wrong password or a wrong certificate is still refused at once.
const FIRST_WAIT: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_secs(2);

pub(crate) struct LateLedger(Arc<OnceLock<SqlLedger>>);

impl LateLedger {
    pub(crate) async fn open(settings: SqlStoreBuilder, url: &str) -> Result<Self, ConnectError> {
        match timeout(FIRST_WAIT, settings.clone().connect_ledger(url)).await {
            Ok(Ok(ledger)) => return Ok(Self(Arc::new(ledger.into()))),
            Ok(Err(error)) if !error.is_temporary() => return Err(error),
            _ => tracing::error!(
                "the ledger is out of reach; sales wait in the store, and are booked once it is back"
            ),
        }
        let (late, url) = (Arc::new(OnceLock::new()), url.to_owned());
        let waiting = Arc::downgrade(&late);
        tokio::spawn(async move {
            while waiting.strong_count() > 0 {
                match settings.clone().connect_ledger(&url).await {
                    Ok(ledger) => {
                        _ = waiting.upgrade().map(|late| late.set(ledger));
                        return;
                    }
                    // Each try at an upgrade holds up the other replicas' sales, so that takes the longer pause.
                    Err(error @ ConnectError::Unavailable { .. }) if error.is_temporary() => {
                        sleep(PAUSE).await
                    }
                    Err(error) => {
                        tracing::error!(%error, "the ledger cannot be opened");
                        sleep(PAUSE * 15).await;
                    }
                }
            }
        });
        Ok(Self(late))
    }

    fn reached(&self) -> Result<&SqlLedger, BoxError> {
        Ok(self.0.get().ok_or("it has been out of reach since start-up")?)
    }
}

#[async_trait]
impl Ledger for LateLedger {
    async fn append(&self, sale: &Sale) -> Result<(), BoxError> {
        self.reached()?.append(sale).await
    }

    async fn sales(
        &self,
        filter: &Filter,
        after: Option<&Sale>,
        limit: usize,
    ) -> Result<Vec<Sale>, BoxError> {
        self.reached()?.sales(filter, after, limit).await
    }

    async fn due(&self, namespace: &str, limit: usize) -> Result<Vec<Sale>, BoxError> {
        self.reached()?.due(namespace, limit).await
    }

    async fn hold(&self, id: &Key, period: Duration) -> Result<bool, BoxError> {
        self.reached()?.hold(id, period).await
    }

    async fn postpone(&self, id: &Key, period: Duration) -> Result<(), BoxError> {
        self.reached()?.postpone(id, period).await
    }

    async fn erase_labels(&self, payer: &str) -> Result<u64, BoxError> {
        self.reached()?.erase_labels(payer).await
    }

    async fn backlog(&self, namespace: &str) -> Result<Option<Backlog>, BoxError> {
        self.reached()?.backlog(namespace).await
    }

    async fn check_write(&self) -> Result<(), BoxError> {
        self.reached()?.check_write().await
    }

    async fn replace_refund(&self, sale: &Sale) -> Result<(), BoxError> {
        self.reached()?.replace_refund(sale).await
    }

    async fn latest(
        &self,
        filter: &Filter,
        before: Option<&Sale>,
        limit: usize,
    ) -> Result<Vec<Sale>, BoxError> {
        self.reached()?.latest(filter, before, limit).await
    }

    async fn subtotals(&self, days: Option<Range<Day>>) -> Result<Vec<Subtotal>, BoxError> {
        self.reached()?.subtotals(days).await
    }
}
