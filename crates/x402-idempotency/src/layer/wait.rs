//! Waiting for a purchase's owner. All waiters for one purchase in a process share one watch.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::{
    sync::{Notify, watch},
    time::{Instant, timeout, timeout_at},
};

use crate::{
    budget::{Budget, Share},
    problem::{Charged, Problem},
    record::Record,
    shared::Shared,
    store::{Entry, Fetch, Key, StoreError},
    telemetry,
};

/// How often a watch reads the record, for an owner in another process.
const POLL_INTERVAL: Duration = Duration::from_millis(25);

/// What the owner left, or `None` until it has gone.
type Seen = Option<Result<Option<Entry>, Problem>>;

pub(crate) struct Watches {
    by_purchase: Mutex<HashMap<Key, Arc<Watch>>>,
    per_purchase: usize,
    waiters: Arc<Budget>,
}

struct Watch {
    wake: Notify,
    seen: watch::Sender<Seen>,
}

impl Watches {
    pub(crate) fn new(per_purchase: usize, in_all: usize) -> Self {
        Self { by_purchase: Mutex::default(), per_purchase, waiters: Arc::new(Budget::new(in_all)) }
    }

    /// Tells this process's waiters that the owner has gone.
    pub(crate) fn wake(&self, key: &Key) {
        if self.waiters.used() > 0
            && let Some(watch) = self.lock().get(key)
        {
            watch.wake.notify_one();
        }
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<Key, Arc<Watch>>> {
        self.by_purchase.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Waits until the purchase has no live owner, and returns its entry then.
pub(super) async fn for_owner(
    shared: &Arc<Shared>,
    key: Key,
    until: Instant,
    charged: Charged,
) -> Result<Option<Entry>, Problem> {
    let in_progress = || Problem::in_progress(charged);
    if Instant::now() >= until {
        return Err(in_progress());
    }
    let _waiter = Waiter::new(&shared.watches).ok_or_else(in_progress)?;
    let mut seen = join(shared, key).ok_or_else(in_progress)?;
    let seen =
        timeout_at(until, seen.wait_for(Option::is_some)).await.ok().and_then(|seen| seen.ok()?.clone());
    match seen {
        Some(seen) => seen,
        // The purchase may have been paid in the meantime.
        None => Err(Problem::in_progress(shared.charged(&key).await.max(charged))),
    }
}

fn join(shared: &Arc<Shared>, key: Key) -> Option<watch::Receiver<Seen>> {
    let mut watches = shared.watches.lock();
    let waiting = watches.get(&key).map_or(0, |watch| watch.seen.receiver_count());
    if waiting >= shared.watches.per_purchase {
        return None;
    }
    let watch = watches.entry(key).or_insert_with(|| {
        let watch = Arc::new(Watch { wake: Notify::new(), seen: watch::Sender::new(None) });
        shared.spawn(keep_watch(shared.clone(), key, watch.clone()));
        watch
    });
    Some(watch.seen.subscribe())
}

async fn keep_watch(shared: Arc<Shared>, key: Key, watch: Arc<Watch>) {
    let seen = loop {
        match ownerless_entry(&shared, &key).await {
            Ok(None) => {}
            Ok(Some(entry)) => break Ok(entry),
            Err(error) => break Err(error.into()),
        }
        _ = timeout(POLL_INTERVAL, watch.wake.notified()).await;
        // Under the lock, so that nobody joins a watch that is ending.
        let mut watches = shared.watches.lock();
        if watch.seen.receiver_count() == 0 {
            watches.remove(&key);
            return;
        }
    };
    shared.watches.lock().remove(&key);
    watch.seen.send_replace(Some(seen));
}

/// `None` while the purchase has a live owner. The response is fetched only once it has none.
async fn ownerless_entry(shared: &Shared, key: &Key) -> Result<Option<Option<Entry>>, StoreError> {
    match shared.store.get(key, Fetch::Record).await? {
        None => Ok(Some(None)),
        Some(entry) if Record::decode(entry.record()).is_ok_and(|record| record.is_leased(entry.age())) => {
            Ok(None)
        }
        Some(_) => shared.store.get(key, Fetch::WithResponse).await.map(Some),
    }
}

struct Waiter(#[expect(dead_code, reason = "held to be dropped")] Share);

impl Waiter {
    fn new(watches: &Watches) -> Option<Self> {
        Share::of(&watches.waiters, 1).map(Self).inspect(|_| telemetry::waiters(1.0))
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        telemetry::waiters(-1.0);
    }
}
