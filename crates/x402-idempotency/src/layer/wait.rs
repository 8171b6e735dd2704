//! Waiting for a purchase's owner. All waiters for one purchase in a process share one watch.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{Notify, watch},
    time::{Instant, timeout, timeout_at},
};

use crate::{
    base::{Key, Permit, telemetry},
    engine::{Charged, Context, Problem, Seen, Waiters, Watch},
    record::Record,
    store::{Entry, Fetch, StoreError},
};

/// How often a watch reads the record, for an owner in another process.
const POLL_INTERVAL: Duration = Duration::from_millis(25);

/// Waits until the purchase has no live owner, and returns its entry then.
pub(super) async fn for_owner(
    context: &Arc<Context>,
    key: Key,
    until: Instant,
    charged: Charged,
) -> Result<Option<Entry>, Problem> {
    let in_progress = || Problem::in_progress(charged);
    if Instant::now() >= until {
        return Err(in_progress());
    }
    let _waiter = Waiter::new(&context.waiters).ok_or_else(in_progress)?;
    let mut seen = join(context, key).ok_or_else(in_progress)?;
    let seen =
        timeout_at(until, seen.wait_for(Option::is_some)).await.ok().and_then(|seen| seen.ok()?.clone());
    match seen {
        Some(seen) => seen,
        // The purchase may have been paid in the meantime.
        None => Err(Problem::in_progress(context.charged(&key).await.max(charged))),
    }
}

fn join(context: &Arc<Context>, key: Key) -> Option<watch::Receiver<Seen>> {
    let mut waiters = context.waiters.lock();
    let waiting = waiters.get(&key).map_or(0, |watch| watch.seen.receiver_count());
    if waiting >= context.waiters.per_purchase {
        return None;
    }
    let watch = waiters.entry(key).or_insert_with(|| {
        let watch = Arc::new(Watch { wake: Notify::new(), seen: watch::Sender::new(None) });
        context.spawn(keep_watch(context.clone(), key, watch.clone()));
        watch
    });
    Some(watch.seen.subscribe())
}

async fn keep_watch(context: Arc<Context>, key: Key, watch: Arc<Watch>) {
    let seen = loop {
        match ownerless_entry(&context, &key).await {
            Ok(None) => {}
            Ok(Some(entry)) => break Ok(entry),
            Err(error) => break Err(error.into()),
        }
        _ = timeout(POLL_INTERVAL, watch.wake.notified()).await;
        // Under the lock, so that nobody joins a watch that is ending.
        let mut waiters = context.waiters.lock();
        if watch.seen.receiver_count() == 0 {
            waiters.remove(&key);
            return;
        }
    };
    context.waiters.lock().remove(&key);
    watch.seen.send_replace(Some(seen));
}

/// `None` while the purchase has a live owner. The response is fetched only once it has none.
async fn ownerless_entry(context: &Context, key: &Key) -> Result<Option<Option<Entry>>, StoreError> {
    match context.store.get(key, Fetch::Record).await? {
        None => Ok(Some(None)),
        Some(entry) if Record::decode(entry.record()).is_ok_and(|record| record.is_leased(entry.age())) => {
            Ok(None)
        }
        Some(_) => context.store.get(key, Fetch::WithResponse).await.map(Some),
    }
}

struct Waiter(#[expect(dead_code, reason = "held to be dropped")] Permit);

impl Waiter {
    fn new(waiters: &Waiters) -> Option<Self> {
        Permit::of(&waiters.waiters, 1).map(Self).inspect(|_| telemetry::waiters(1.0))
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        telemetry::waiters(-1.0);
    }
}
