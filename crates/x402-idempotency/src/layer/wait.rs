//! Waiting for a purchase's owner.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, timeout, timeout_at};

use crate::{
    base::Key,
    engine::{Context, Problem, Seen, Watch},
    record::{Charged, Record},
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
    let join = || context.waiters.join(key, |watch| context.spawn(keep_watch(context.clone(), key, watch)));
    let mut waiter = (Instant::now() < until).then(join).flatten().ok_or(Problem::in_progress(charged))?;
    _ = timeout_at(until, waiter.seen.changed()).await;
    let seen = waiter.seen.borrow().clone();
    match seen {
        Seen::Left(entry) => Ok(Some(entry)),
        Seen::Released => Ok(None),
        Seen::Failed(problem) => Err(problem),
        // The purchase may have been paid in the meantime.
        Seen::Owned => Err(Problem::in_progress(context.charged(&key).await.max(charged))),
    }
}

async fn keep_watch(context: Arc<Context>, key: Key, watch: Arc<Watch>) {
    loop {
        match look(&context, &key).await.unwrap_or_else(|error| Seen::Failed(error.into())) {
            Seen::Owned => _ = timeout(POLL_INTERVAL, watch.wake.notified()).await,
            seen => return context.waiters.end(&key, seen),
        }
        if context.waiters.end_if_deserted(&key) {
            return;
        }
    }
}

/// The response is fetched only once the purchase has no owner.
async fn look(context: &Context, key: &Key) -> Result<Seen, StoreError> {
    let Some(entry) = context.store.get(key, Fetch::Record).await? else { return Ok(Seen::Released) };
    if Record::decode(entry.record()).is_ok_and(|record| record.has_owner(entry.age())) {
        return Ok(Seen::Owned);
    }
    Ok(context.store.get(key, Fetch::WithResponse).await?.map_or(Seen::Released, Seen::Left))
}
