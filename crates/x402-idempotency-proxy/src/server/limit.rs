//! A limit on connections or requests, at which one that only waits for its peer gives way to a new one.

use std::{
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::lock::lock;

/// How long a peer may take over its request, or its next one, when others are waiting.
const GRACE: Duration = Duration::from_millis(500);
const LOOK_AGAIN: Duration = Duration::from_millis(50);
const LOG_INTERVAL: Duration = Duration::from_secs(10);

pub(super) struct Limit {
    what: &'static str,
    free: Arc<Semaphore>,
    capacity: usize,
    /// Only the first in the queue looks for a slot to be given away.
    queue: tokio::sync::Mutex<()>,
    slots: Mutex<Vec<Weak<Slot>>>,
    logged_at: Mutex<Option<Instant>>,
}

/// It counts against the limit until it is dropped.
pub(super) struct Slot {
    state: Mutex<State>,
    pub(super) must_close: CancellationToken,
    _permit: Option<OwnedSemaphorePermit>,
}

struct State {
    /// How many of its requests wait for the app, or are being sent paid goods.
    working: usize,
    is_write_blocked: bool,
    /// Whether it was given paid goods, which are never cut short.
    has_bought: bool,
    since: Instant,
}

/// Keeps a slot from being given away.
pub(super) struct Working(Arc<Slot>);

impl Limit {
    pub(super) fn new(what: &'static str, capacity: usize) -> Arc<Self> {
        let (queue, slots, logged_at) = Default::default();
        Arc::new(Self { what, free: Arc::new(Semaphore::new(capacity)), capacity, queue, slots, logged_at })
    }

    pub(super) async fn acquire(&self) -> Arc<Slot> {
        let _first = self.queue.lock().await;
        let mut acquiring = std::pin::pin!(self.free.clone().acquire_owned());
        let permit = loop {
            if self.free.available_permits() == 0 {
                self.close_longest_waiting();
            }
            if let Ok(permit) = timeout(LOOK_AGAIN, &mut acquiring).await {
                break permit.ok();
            }
        };
        let state = State { working: 0, is_write_blocked: false, has_bought: false, since: Instant::now() };
        let slot =
            Arc::new(Slot { state: state.into(), must_close: CancellationToken::new(), _permit: permit });
        let mut slots = lock(&self.slots);
        if slots.len() >= 2 * self.capacity {
            slots.retain(|slot| slot.strong_count() > 0);
        }
        slots.push(Arc::downgrade(&slot));
        slot
    }

    fn close_longest_waiting(&self) {
        let slots = lock(&self.slots);
        let waiting =
            slots.iter().flat_map(Weak::upgrade).filter_map(|slot| Some((slot.waits_since()?, slot)));
        if let Some((_, oldest)) = waiting.min_by_key(|(since, _)| *since) {
            oldest.must_close.cancel();
            metrics::counter!("x402_idempotency_proxy_displaced_total", "of" => self.what).increment(1);
        }
        let mut logged_at = lock(&self.logged_at);
        if logged_at.is_none_or(|at| at.elapsed() >= LOG_INTERVAL) {
            *logged_at = Some(Instant::now());
            tracing::warn!(
                limit = self.capacity,
                "{} are at their limit, so idle and stalled ones are closed and new ones may wait; see --max-connections",
                self.what
            );
        }
    }
}

impl Slot {
    pub(super) fn work(self: &Arc<Self>) -> Working {
        lock(&self.state).working += 1;
        Working(self.clone())
    }

    pub(super) fn note_sale(&self) {
        lock(&self.state).has_bought = true;
    }

    pub(super) fn note_write(&self, is_blocked: bool) {
        let mut state = lock(&self.state);
        if std::mem::replace(&mut state.is_write_blocked, is_blocked) != is_blocked {
            state.since = Instant::now();
        }
    }

    fn waits_since(&self) -> Option<Instant> {
        let State { working, is_write_blocked, has_bought, since } = *lock(&self.state);
        let waits_for_peer = if is_write_blocked { !has_bought } else { working == 0 };
        (waits_for_peer && since.elapsed() >= GRACE && !self.must_close.is_cancelled()).then_some(since)
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.must_close.cancel();
    }
}

impl Drop for Working {
    fn drop(&mut self) {
        let mut state = lock(&self.0.state);
        (state.working, state.since) = (state.working - 1, Instant::now());
    }
}
