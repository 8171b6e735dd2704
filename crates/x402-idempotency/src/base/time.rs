use std::{
    future::poll_fn,
    pin::pin,
    task::Poll,
    time::{Duration, SystemTime},
};

use tokio::{task::coop::unconstrained, time::sleep};

/// A timeout that sets no timer for work that is ready at once, as a memory store's always is.
pub(crate) async fn within<T>(limit: Duration, work: impl Future<Output = T>) -> Option<T> {
    let mut work = pin!(work);
    let mut timer = None;
    poll_fn(|cx| match work.as_mut().poll(cx) {
        Poll::Ready(output) => Poll::Ready(Some(output)),
        // Unconstrained, since work that uses up the task's budget must not starve its own timeout.
        Poll::Pending => timer
            .get_or_insert_with(|| Box::pin(unconstrained(sleep(limit))))
            .as_mut()
            .poll(cx)
            .map(|()| None),
    })
    .await
}

pub(crate) fn from_unix(since_epoch: Duration) -> SystemTime {
    SystemTime::UNIX_EPOCH.checked_add(since_epoch).unwrap_or(SystemTime::UNIX_EPOCH)
}

/// Keeps a setting where timers and clocks can take it.
pub(crate) fn bounded(duration: Duration) -> Duration {
    duration.clamp(Duration::from_millis(1), Duration::from_secs(100 * 365 * 24 * 60 * 60))
}
