use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::body::Body;
use http_body_util::BodyExt;
use tokio::time::{Instant, sleep_until, timeout};

use crate::lock::lock;

/// How long the app may stay silent. The time of an upload or of a facilitator's call is not the app's.
#[derive(Clone)]
pub(crate) struct SilenceTimer {
    limit: Duration,
    since: Arc<Mutex<Instant>>,
}

impl SilenceTimer {
    pub(crate) fn new(limit: Duration) -> Self {
        Self { limit, since: Arc::new(Mutex::new(Instant::now())) }
    }

    pub(crate) fn extend(&mut self, more: Duration) {
        self.limit += more;
    }

    pub(crate) fn renew(&self) {
        *lock(&self.since) = Instant::now();
    }

    /// Keeps renewing it while the proxy itself is `waiting`.
    pub(crate) async fn suspended_for<T>(&self, waiting: impl Future<Output = T>) -> T {
        let mut waiting = std::pin::pin!(waiting);
        loop {
            let waited = timeout(self.limit / 2, &mut waiting).await;
            self.renew();
            if let Ok(output) = waited {
                return output;
            }
        }
    }

    /// Renews it with each frame of `body`.
    pub(crate) fn watch(&self, body: Body) -> Body {
        let silence = self.clone();
        Body::new(body.map_frame(move |frame| {
            silence.renew();
            frame
        }))
    }

    pub(crate) async fn run_out(&self) {
        loop {
            let end = *lock(&self.since) + self.limit;
            if end <= Instant::now() {
                return;
            }
            sleep_until(end).await;
        }
    }
}
