//! Metrics, which cost nothing without the `metrics` feature. `docs/operations.md` lists them.

#![cfg_attr(not(feature = "metrics"), allow(unused_variables))]

use std::time::Duration;

pub(crate) fn outcome(outcome: &'static str) {
    tracing::debug!(outcome, "answered");
    #[cfg(feature = "metrics")]
    metrics::counter!("x402_idempotency_requests_total", "outcome" => outcome).increment(1);
}

pub(crate) fn event(event: &'static str) {
    #[cfg(feature = "metrics")]
    metrics::counter!("x402_idempotency_events_total", "event" => event).increment(1);
}

pub(crate) fn waiters(change: f64) {
    #[cfg(feature = "metrics")]
    metrics::gauge!("x402_idempotency_waiters").increment(change);
}

pub(crate) fn sweep(unresolved: usize, oldest: Duration, unreadable: usize) {
    #[cfg(feature = "metrics")]
    {
        metrics::gauge!("x402_idempotency_unresolved").set(unresolved as f64);
        metrics::gauge!("x402_idempotency_unresolved_oldest_seconds").set(oldest);
        metrics::gauge!("x402_idempotency_unreadable").set(unreadable as f64);
    }
}

pub(crate) fn unbooked(sales: usize) {
    #[cfg(feature = "metrics")]
    metrics::gauge!("x402_idempotency_unbooked").set(sales as f64);
}

pub(crate) fn backlog(undelivered: u64, unfulfilled: Option<u64>) {
    #[cfg(feature = "metrics")]
    {
        metrics::gauge!("x402_idempotency_undelivered").set(undelivered as f64);
        unfulfilled.inspect(|sales| metrics::gauge!("x402_idempotency_unfulfilled").set(*sales as f64));
    }
}

pub(crate) fn memory_store(records: usize, responses: usize) {
    #[cfg(feature = "metrics")]
    {
        metrics::gauge!("x402_idempotency_memory_store_bytes", "kind" => "records").set(records as f64);
        metrics::gauge!("x402_idempotency_memory_store_bytes", "kind" => "responses").set(responses as f64);
    }
}

pub(crate) async fn store_call<T>(operation: &'static str, call: impl Future<Output = T>) -> T {
    #[cfg(feature = "metrics")]
    let started = tokio::time::Instant::now();
    let output = call.await;
    #[cfg(feature = "metrics")]
    metrics::histogram!("x402_idempotency_store_seconds", "operation" => operation).record(started.elapsed());
    output
}
