//! Calls to the ledger, each within the store's timeout.

use tokio::time::timeout;

use super::context::Context;
use crate::{
    base::{BoxError, telemetry},
    ledger::Sale,
};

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
            if let Some(times) = self.ledger_failures.admit() {
                tracing::warn!(times, error = ?error.to_string(), "a ledger call failed");
            }
        })
    }

    pub(crate) async fn report_backlog(&self) {
        if let Some(ledger) = &self.settings.ledger
            && let Ok(Some(backlog)) = self.in_time(ledger.backlog(&self.settings.namespace)).await
        {
            telemetry::backlog(
                backlog.undelivered,
                self.settings.fulfil.as_ref().map(|_| backlog.unfulfilled),
            );
        }
    }
}
