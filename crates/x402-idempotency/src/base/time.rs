use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

pub(crate) fn from_unix(since_epoch: Duration) -> SystemTime {
    SystemTime::UNIX_EPOCH.checked_add(since_epoch).unwrap_or(SystemTime::UNIX_EPOCH)
}

/// Keeps a setting where timers and clocks can take it.
pub(crate) fn bounded(duration: Duration) -> Duration {
    duration.clamp(Duration::from_millis(1), Duration::from_secs(100 * 365 * 24 * 60 * 60))
}

/// The wall clock, or a test's.
#[derive(Clone)]
pub(crate) struct Clock(pub(crate) Arc<dyn Fn() -> SystemTime + Send + Sync>);

impl Clock {
    /// Since the Unix epoch.
    pub(crate) fn now(&self) -> Duration {
        (self.0)().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()
    }
}
