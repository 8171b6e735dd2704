//! Work that goes on beside requests, and that shutdown waits for.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tracing::Instrument;

#[derive(Clone)]
pub(crate) struct Background {
    pub(crate) tasks: TaskTracker,
    pub(crate) stopping: CancellationToken,
    /// How long retries go on once shutdown has begun.
    grace: Duration,
}

impl Background {
    pub(crate) fn new(grace: Duration) -> Self {
        Self { tasks: TaskTracker::new(), stopping: CancellationToken::new(), grace }
    }

    pub(crate) fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(work.in_current_span());
    }

    /// Calls `done` until it is, with growing pauses.
    pub(crate) fn keep_trying<F>(&self, until: Instant, done: impl Fn() -> F + Send + Sync + 'static)
    where
        F: Future<Output = bool> + Send,
    {
        let (stopping, grace) = (self.stopping.clone(), self.grace);
        self.spawn(async move {
            let mut trying = std::pin::pin!(async {
                let mut pause = Duration::from_millis(50);
                while !done().await && Instant::now() < until {
                    sleep(pause).await;
                    pause = (pause * 2).min(Duration::from_secs(2));
                }
            });
            if stopping.run_until_cancelled(&mut trying).await.is_none() {
                _ = timeout(grace, trying).await;
            }
        });
    }

    pub(crate) async fn shutdown(&self) {
        self.stopping.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }
}
