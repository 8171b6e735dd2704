//! Waiting for a purchase's owner. All waiters for one purchase in a process share one watch.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{Notify, watch},
    time::{Instant, timeout, timeout_at},
};

use crate::{
    base::{Key, Share, telemetry},
    engine::{Charged, Problem, Seen, Shared, Watch, Watches},
    record::Record,
    store::{Entry, Fetch, StoreError},
};

/// How often a watch reads the record, for an owner in another process.
const POLL_INTERVAL: Duration = Duration::from_millis(25);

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
