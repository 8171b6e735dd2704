use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, Mutex, atomic::AtomicBool},
    time::{Duration, SystemTime},
};

use futures_util::future::BoxFuture;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tracing::Instrument;

use super::{desks::Lines, event::Event, limits::Limits, streams::Streams, waiters::Waiters};
use crate::{
    base::{BoxError, Key, Throttle, telemetry},
    ledger::{Ledger, Sale},
    protocol::lower_hex,
    record::{Charged, Record},
    store::{BodyStore, Fetch, StoreClient},
};

/// What an [`Idempotency`](crate::Idempotency) holds.
pub(crate) struct Context {
    pub(crate) store: StoreClient,
    pub(crate) settings: Settings,
    pub(crate) waiters: Waiters,
    pub(crate) streams: Streams,
    pub(crate) lines: Lines,
    pub(crate) limits: Limits,
    pub(crate) started: Instant,
    pub(crate) short_ttl_noted_at: Mutex<Option<Instant>>,
    pub(crate) ledger_failures: Throttle,
    pub(crate) hook_failures: Throttle,
    /// Whether a lookup with no scope could miss a purchase.
    pub(crate) has_scoped_route: AtomicBool,
    pub(crate) tasks: TaskTracker,
    pub(crate) stopping: CancellationToken,
}

type Fulfil = dyn Fn(Sale) -> BoxFuture<'static, Result<(), BoxError>> + Send + Sync;

pub(crate) struct Settings {
    pub(crate) namespace: String,
    pub(crate) lease: Duration,
    pub(crate) record_ttl: Duration,
    pub(crate) facilitator_timeout: Duration,
    pub(crate) bodies: Option<Arc<dyn BodyStore>>,
    pub(crate) bodies_timeout: Duration,
    pub(crate) ledger: Option<Arc<dyn Ledger>>,
    pub(crate) fulfil: Option<Box<Fulfil>>,
    pub(crate) fulfil_timeout: Duration,
    pub(crate) on_event: Option<Box<dyn Fn(Event) + Send + Sync>>,
    pub(crate) clock: Box<dyn Fn() -> SystemTime + Send + Sync>,
}

impl Context {
    /// The wall clock, since the Unix epoch.
    pub(crate) fn now(&self) -> Duration {
        (self.settings.clock)().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()
    }

    /// Runs work that shutdown waits for.
    pub(crate) fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(work.in_current_span());
    }

    /// Calls `done` in the background until it is, with growing pauses. Shutdown cuts that short
    /// after one more lease.
    pub(crate) fn keep_trying<F>(&self, until: Instant, done: impl Fn() -> F + Send + Sync + 'static)
    where
        F: Future<Output = bool> + Send,
    {
        let (stopping, lease) = (self.stopping.clone(), self.settings.lease);
        self.spawn(async move {
            let mut trying = std::pin::pin!(async {
                let mut pause = Duration::from_millis(50);
                while !done().await && Instant::now() < until {
                    sleep(pause).await;
                    pause = (pause * 2).min(Duration::from_secs(2));
                }
            });
            if stopping.run_until_cancelled(&mut trying).await.is_none() {
                _ = timeout(lease, trying).await;
            }
        });
    }

    /// Counts an event, and builds it only if somebody listens.
    pub(crate) fn raise(&self, name: &'static str, event: impl FnOnce() -> Event) {
        telemetry::event(name);
        if let Some(listener) = &self.settings.on_event
            && catch_unwind(AssertUnwindSafe(|| listener(event()))).is_err()
        {
            tracing::error!(event = name, "the event listener panicked");
        }
    }

    /// Where a purchase stands, for a refusal that has not read its record.
    pub(crate) async fn charged(&self, key: &Key) -> Charged {
        self.charged_to(key, None).await
    }

    /// The same for a request that names its `payer`. Another wallet is never told that it has paid.
    pub(crate) async fn charged_to(&self, key: &Key, payer: Option<&str>) -> Charged {
        let is_theirs = |record: &Record| {
            record.payer().zip(payer).is_none_or(|(its, payer)| lower_hex(&its) == lower_hex(payer))
        };
        match self.store.get(key, Fetch::Record).await {
            Ok(None) => Charged::None,
            Ok(Some(entry)) => Record::decode(entry.record())
                .ok()
                .filter(is_theirs)
                .map_or(Charged::Unknown, |record| record.charged()),
            Err(_) => Charged::Unknown,
        }
    }
}
