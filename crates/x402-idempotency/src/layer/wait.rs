//! Waiting for a purchase's owner.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, timeout_at};

use crate::{
    base::Key,
    engine::{Context, News, Problem, Seen, Watch},
    record::{Charged, Record},
    store::{Entry, Fetch},
};

/// A watch reads the record this often, for an owner in another process, plus a tenth of the time
/// that its newest waiter has waited.
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);

/// Waits until the purchase has no live owner, and returns its entry then. `None` means that the store
/// must be asked again: the purchase was released, or it `has_stream` to join.
pub(super) async fn for_owner(
    context: &Arc<Context>,
    key: Key,
    until: Instant,
    charged: Charged,
    has_stream: impl Fn() -> bool,
) -> Result<Option<Entry>, Problem> {
    let join = || context.waiters.join(key, |watch| context.spawn(keep_watch(context.clone(), key, watch)));
    let mut waiter = (Instant::now() < until).then(join).flatten().ok_or(Problem::in_progress(charged))?;
    let has_news = async {
        while !has_stream() && matches!(*waiter.seen.borrow_and_update(), Seen::Owned) {
            waiter.seen.changed().await.ok()?;
        }
        Some(())
    };
    let has_news = timeout_at(until, has_news).await == Ok(Some(()));
    let seen = waiter.seen.borrow().clone();
    match seen {
        Seen::Left(entry) => Ok(Some(entry)),
        Seen::Released => Ok(None),
        Seen::Failed(problem) => Err(problem),
        Seen::Owned if has_news => Ok(None),
        // The purchase may have been paid in the meantime.
        Seen::Owned => Err(Problem::in_progress(context.charged(&key).await.max(charged))),
    }
}

async fn keep_watch(context: Arc<Context>, key: Key, watch: Arc<Watch>) {
    let mut newest = Instant::now();
    loop {
        let looked_at = Instant::now();
        match look(&context, &key).await.unwrap_or_else(Seen::Failed) {
            Seen::Owned => {}
            seen => return context.waiters.end(&key, seen),
        }
        let rested_from = Instant::now();
        loop {
            let pause = SHORTEST_PAUSE + looked_at.saturating_duration_since(newest) / 10;
            match timeout_at(rested_from + pause, watch.news()).await {
                Ok(News::Joined) => newest = Instant::now(),
                Ok(News::OwnerLeft | News::Deserted) | Err(_) => break,
            }
        }
        if context.waiters.end_if_deserted(&key) {
            return;
        }
    }
}

/// The response is fetched only once the purchase has no owner.
async fn look(context: &Context, key: &Key) -> Result<Seen, Problem> {
    let Some(entry) = context.store.get(key, Fetch::Record).await? else { return Ok(Seen::Released) };
    if Record::decode(entry.record()).is_ok_and(|record| record.has_owner(entry.age())) {
        return Ok(Seen::Owned);
    }
    let _room = context.limits.room_to_fetch(context.store.timeout).await?;
    Ok(context.store.get(key, Fetch::WithResponse).await?.map_or(Seen::Released, Seen::Left))
}
