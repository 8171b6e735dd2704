//! The process's logs and metrics.

use std::{io, time::Duration};

use metrics_exporter_prometheus::PrometheusBuilder;
use tracing_subscriber::{EnvFilter, filter::LevelFilter};
use x402_idempotency::BoxError;

const BUCKET_SECONDS: [f64; 10] = [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5];
const UPKEEP: Duration = Duration::from_secs(5);

/// Logs go to standard error, at the levels that `RUST_LOG` names.
pub fn start_logs(as_json: bool) -> Result<(), BoxError> {
    let filter = EnvFilter::builder().with_default_directive(LevelFilter::INFO.into()).from_env();
    let filter = filter.map_err(|error| format!("RUST_LOG: {error}"))?;
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(io::stderr).with_ansi(false);
    if as_json { logs.json().flatten_event(true).with_span_list(false).try_init() } else { logs.try_init() }
}

/// Returns what renders them for Prometheus.
pub fn start_metrics() -> Result<impl Fn() -> String + Send + Sync + 'static, BoxError> {
    let metrics = PrometheusBuilder::new().set_buckets(&BUCKET_SECONDS)?.install_recorder()?;
    let kept_up = metrics.clone();
    // Samples pile up until they are rendered or swept, and nobody may ever ask for them.
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(UPKEEP).await;
            kept_up.run_upkeep();
        }
    });
    Ok(move || metrics.render())
}
