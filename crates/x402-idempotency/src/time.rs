use std::{
    pin::pin,
    time::{Duration, SystemTime},
};

use futures_util::future::poll_immediate;

/// A timeout that sets no timer for work that is ready at once, as a memory store's always is.
pub(crate) async fn within<T>(limit: Duration, work: impl Future<Output = T>) -> Option<T> {
    let mut work = pin!(work);
    match poll_immediate(&mut work).await {
        Some(output) => Some(output),
        None => tokio::time::timeout(limit, work).await.ok(),
    }
}

pub(crate) fn from_unix(since_epoch: Duration) -> SystemTime {
    SystemTime::UNIX_EPOCH.checked_add(since_epoch).unwrap_or(SystemTime::UNIX_EPOCH)
}

/// Keeps a setting where timers and clocks can take it.
pub(crate) fn bounded(duration: Duration) -> Duration {
    duration.clamp(Duration::from_millis(1), Duration::from_secs(100 * 365 * 24 * 60 * 60))
}
