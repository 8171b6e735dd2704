//! Gets sales into the ledger. No buyer waits for any of it.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::future::BoxFuture;
use tokio::{
    sync::oneshot,
    time::{Instant, timeout},
};

use super::{filter::Filter, ledger::Ledger};
use crate::{
    base::{Background, BoxError, Budget, Clock, Key, Permit, Throttle, lock, telemetry},
    purchase::Sale,
};

/// How many sales may be on their way to the ledger, and how many in the fulfilment hook.
const MAX_BOOKINGS: usize = 10_000;
const MAX_FULFILMENTS: usize = 64;

/// How long most paid responses take to be delivered and booked, at most.
const USUAL_DELIVERY: Duration = Duration::from_millis(250);

/// How many sales are remembered as retried, so that the ledger is not asked again, and for how long it is asked.
const MAX_RETRIED: usize = 65_536;
const RETRY_NOTED_WITHIN: Duration = Duration::from_secs(60);

pub(crate) struct Books {
    pub(crate) ledger: Arc<dyn Ledger>,
    pub(super) hook: Option<Hook>,
    pub(super) namespace: String,
    /// Of each call to the ledger.
    pub(super) timeout: Duration,
    pub(super) clock: Clock,
    background: Background,
    bookings: Arc<Budget>,
    pub(super) fulfilments: Arc<Budget>,
    retried: Mutex<HashSet<Key>>,
    ledger_failures: Throttle,
    pub(super) hook_failures: Throttle,
}

/// The seller's fulfilment hook.
pub(crate) struct Hook {
    pub(crate) call: Box<Fulfil>,
    pub(crate) timeout: Duration,
}

pub(crate) type Fulfil = dyn Fn(Sale) -> BoxFuture<'static, Result<(), BoxError>> + Send + Sync;

impl Books {
    pub(crate) fn new(
        ledger: Arc<dyn Ledger>,
        hook: Option<Hook>,
        namespace: String,
        timeout: Duration,
        clock: Clock,
        background: Background,
    ) -> Arc<Self> {
        let [bookings, fulfilments] = [MAX_BOOKINGS, MAX_FULFILMENTS].map(|most| Arc::new(Budget::new(most)));
        let (retried, ledger_failures, hook_failures) = Default::default();
        Arc::new(Self {
            ledger,
            hook,
            namespace,
            timeout,
            clock,
            background,
            bookings,
            fulfilments,
            retried,
            ledger_failures,
            hook_failures,
        })
    }

    pub(crate) async fn append(&self, sale: &Sale) -> Result<(), BoxError> {
        self.in_time(self.ledger.append(sale)).await
    }

    /// Books a sale whose money has moved, so that a long response holds up neither that nor its fulfilment. With no hook
    /// it first waits a moment to hear that the sale was booked with its delivery, which saves a write.
    pub(crate) fn announce(self: &Arc<Self>, sale: Sale) -> oneshot::Sender<()> {
        let (books, (note_booked, booked)) = (self.clone(), oneshot::channel());
        self.in_background(async move {
            let is_booked =
                books.hook.is_none() && matches!(timeout(USUAL_DELIVERY, booked).await, Ok(Ok(())));
            if !is_booked && books.append(&sale).await.is_ok() {
                books.fulfil(sale).await;
            }
        });
        note_booked
    }

    /// Keeps trying to book a sale for `period`.
    pub(crate) fn book_within(self: &Arc<Self>, period: Duration, sale: Sale) {
        let Some(permit) = Permit::of(&self.bookings, 1) else { return report_lost(&sale) };
        let held = Arc::new((self.clone(), Unbooked(Some(sale).into()), permit));
        self.background.keep_trying(Instant::now() + period, move || {
            let held = held.clone();
            async move {
                let (books, Unbooked(waiting), _) = &*held;
                let Some(sale) = waiting.lock().await.clone() else { return true };
                let is_booked = books.append(&sale).await.is_ok();
                if is_booked {
                    waiting.lock().await.take();
                    books.fulfil(sale).await;
                }
                is_booked
            }
        });
    }

    /// Marks a sale as retried, unless the ledger says so already. It adds no sale: that is left to the record.
    pub(crate) fn note_retry(self: &Arc<Self>, id: Key) {
        let Some(permit) = Permit::of(&self.bookings, 1) else { return };
        let mut retried = lock(&self.retried);
        if retried.len() >= MAX_RETRIED {
            retried.clear();
        }
        if retried.insert(id) {
            let held = Arc::new((self.clone(), permit));
            self.background.keep_trying(Instant::now() + RETRY_NOTED_WITHIN, move || {
                let held = held.clone();
                async move { held.0.mark_retried(id).await.unwrap_or(false) }
            });
        }
    }

    /// Returns whether the ledger has the sale yet.
    async fn mark_retried(&self, id: Key) -> Result<bool, BoxError> {
        let filter = Filter { id: Some(id), ..Filter::default() };
        let Some(sale) = self.in_time(self.ledger.sales(&filter, None, 1)).await?.pop() else {
            return Ok(false);
        };
        if !sale.retried {
            // These two may have changed since they were read.
            self.append(&Sale { retried: true, status: None, refund: None, ..sale }).await?;
        }
        Ok(true)
    }

    pub(crate) async fn check_write(&self) -> Result<(), BoxError> {
        self.in_time(self.ledger.check_write()).await
    }

    /// Past the limit, `work` is left to the sweeper.
    pub(crate) fn in_background(&self, work: impl Future<Output = ()> + Send + 'static) {
        if let Some(permit) = Permit::of(&self.bookings, 1) {
            self.background.spawn(async move { drop((work.await, permit)) });
        }
    }

    pub(crate) async fn report_backlog(&self) {
        if let Ok(Some(backlog)) = self.in_time(self.ledger.backlog(&self.namespace)).await {
            telemetry::backlog(backlog.undelivered, self.hook.as_ref().map(|_| backlog.unfulfilled));
        }
    }

    pub(super) async fn in_time<T>(
        &self,
        call: impl Future<Output = Result<T, BoxError>>,
    ) -> Result<T, BoxError> {
        let answer = telemetry::store_call("ledger", timeout(self.timeout, call)).await;
        answer.unwrap_or_else(|_| Err("it did not answer in time".into())).inspect_err(|error| {
            if let Some(times) = self.ledger_failures.admit() {
                tracing::warn!(times, error = ?error.to_string(), "a ledger call failed");
            }
        })
    }
}

/// Logs a sale that is given up on, since the log is then the only account of it.
struct Unbooked(tokio::sync::Mutex<Option<Sale>>);

impl Drop for Unbooked {
    fn drop(&mut self) {
        self.0.get_mut().iter().for_each(report_lost);
    }
}

fn report_lost(Sale { key, transaction, payer, amount, .. }: &Sale) {
    tracing::error!(%key, ?transaction, ?payer, ?amount, "a sale with no record could not be booked");
}
