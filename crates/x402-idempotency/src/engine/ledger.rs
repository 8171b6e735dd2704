//! Calls to the ledger, each within the store's timeout.

use std::{sync::PoisonError, time::Duration};

use tokio::time::{Instant, timeout};

use super::context::Context;
use crate::{
    base::{BoxError, telemetry},
    ledger::Sale,
};

/// A ledger that is down fails every call, so that is logged only this often.
const LOG_INTERVAL: Duration = Duration::from_secs(10);

impl Context {
    pub(crate) async fn append(&self, sale: &Sale) -> Result<(), BoxError> {
        self.in_time(self.settings.ledger.as_ref().ok_or("there is no ledger")?.append(sale)).await
    }

    pub(super) async fn in_time<T>(
        &self,
        call: impl Future<Output = Result<T, BoxError>>,
    ) -> Result<T, BoxError> {
        let answer = telemetry::store_call("ledger", timeout(self.store.timeout, call)).await;
        answer.unwrap_or_else(|_| Err("it did not answer in time".into())).inspect_err(|error| {
            let mut logged_at = self.ledger_failure_logged_at.lock().unwrap_or_else(PoisonError::into_inner);
            if logged_at.is_none_or(|at| at.elapsed() >= LOG_INTERVAL) {
                *logged_at = Some(Instant::now());
                tracing::warn!(error = ?error.to_string(), "a ledger call failed");
            }
        })
    }
}
