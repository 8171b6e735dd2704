//! Calls the seller's hook for each sale until it succeeds. The ledger says which are due, and to whom.

use std::{panic::AssertUnwindSafe, time::Duration};

use futures_util::{FutureExt, StreamExt, stream};
use tokio::time::{Instant, timeout};

use super::booking::{Books, Hook};
use crate::{
    base::{BoxError, Permit, from_unix, telemetry},
    purchase::Sale,
};

/// After a failure a sale waits for a quarter of its age, within these bounds.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(10 * 60);

const BATCH: usize = 64;
const CONCURRENCY: usize = 8;
/// A sweep has payments to resolve too, so the next one goes on from there.
const LONGEST_ROUND: Duration = Duration::from_secs(60);

impl Books {
    /// Returns whether the hook was called. It is not if the sale is not due, or too many calls are under way.
    pub(super) async fn fulfil(&self, sale: Sale) -> bool {
        let (ledger, Some(Hook { call: hook, timeout: patience })) = (&self.ledger, &self.hook) else {
            return false;
        };
        let Some(_permit) = Permit::of(&self.fulfilments, 1) else { return false };
        // Long enough to hear that it is ours, to run the hook, and to say that it is done.
        if !matches!(self.in_time(ledger.hold(&sale.id, *patience + self.timeout * 2)).await, Ok(true)) {
            return false;
        }
        let calling = AssertUnwindSafe(async { hook(sale.clone()).await }).catch_unwind();
        let outcome: Result<(), BoxError> = match timeout(*patience, calling).await {
            Ok(Ok(outcome)) => outcome,
            Ok(Err(_)) => Err("it panicked".into()),
            Err(_) => Err("it took too long".into()),
        };
        // If either write fails, the hold lapses and the hook is called again.
        if let Err(error) = outcome {
            if let Some(times) = self.hook_failures.admit() {
                tracing::warn!(times, sale = %sale.id, error = ?error.to_string(), "the fulfilment hook failed");
            }
            telemetry::event("fulfilment_failed");
            let age = from_unix(self.clock.now()).duration_since(sale.time).unwrap_or_default();
            _ = self.in_time(ledger.postpone(&sale.id, (age / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE))).await;
        } else {
            telemetry::event("fulfilled");
            _ = self.append(&Sale { fulfilled: true, status: None, ..sale }).await;
        }
        true
    }

    pub(crate) async fn fulfil_all_due(&self) {
        let started = Instant::now();
        while self.hook.is_some()
            && let Ok(sales) = self.in_time(self.ledger.due(&self.namespace, BATCH)).await
        {
            let is_last = sales.len() < BATCH;
            let calls = stream::iter(sales).map(|sale| self.fulfil(sale)).buffer_unordered(CONCURRENCY);
            let has_called = calls.fold(false, async |any, has_called| any || has_called).await;
            if is_last || !has_called || started.elapsed() > LONGEST_ROUND {
                return;
            }
        }
    }
}
