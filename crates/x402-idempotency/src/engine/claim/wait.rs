//! Waiting for a purchase's owner.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, timeout_at};

use crate::{
    base::Key,
    engine::context::{Context, News, Seen, Watch},
    purchase::{Charged, Problem, Record},
    store::{Entry, Fetch},
};

/// A watch reads the record this often, for an owner in another process, plus a tenth of the time
/// that its newest waiter has waited.
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);

#[derive(Clone, Copy)]
pub(crate) enum Awaited {
    Owner,
    /// The owner, and then the end of a response that is on its way with no lease.
    Delivery,
}

impl Awaited {
    /// Those that wait for different things cannot share a watch.
    fn watch_of(self, key: Key) -> Key {
        match self {
            Self::Owner => key,
            Self::Delivery => Key::from_bytes(key.as_bytes().map(|byte| !byte)),
        }
    }

    fn goes_on(self, record: &Record, age: Duration) -> bool {
        record.has_owner(age) || (matches!(self, Self::Delivery) && record.is_being_sent(age))
    }
}

/// Waits until what is `awaited` is over, and returns the purchase's entry then. `None` means that the store
/// must be asked again: the purchase was released, or it `has_stream` to join.
pub(crate) async fn until_over(
    context: &Arc<Context>,
    key: Key,
    awaited: Awaited,
    until: Instant,
    charged: Charged,
    payer: Option<&str>,
    has_stream: impl Fn() -> bool,
) -> Result<Option<Entry>, Problem> {
    let start = |watch| context.background.spawn(keep_watch(context.clone(), key, awaited, watch));
    let join = || context.waiters.join(awaited.watch_of(key), start);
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
        Seen::Owned => Err(Problem::in_progress(context.charged_to(&key, payer).await.max(charged))),
    }
}

async fn keep_watch(context: Arc<Context>, key: Key, awaited: Awaited, watch: Arc<Watch>) {
    let mut newest = Instant::now();
    loop {
        let looked_at = Instant::now();
        match look(&context, &key, awaited).await.unwrap_or_else(Seen::Failed) {
            Seen::Owned => {}
            seen => return context.waiters.end(&awaited.watch_of(key), seen),
        }
        let rested_from = Instant::now();
        loop {
            let pause = SHORTEST_PAUSE + looked_at.saturating_duration_since(newest) / 10;
            match timeout_at(rested_from + pause, watch.news()).await {
                Ok(News::Joined) => newest = Instant::now(),
                Ok(News::OwnerLeft | News::Deserted) | Err(_) => break,
            }
        }
        if context.waiters.end_if_deserted(&awaited.watch_of(key)) {
            return;
        }
    }
}

/// The response is fetched only once the purchase has no owner.
async fn look(context: &Context, key: &Key, awaited: Awaited) -> Result<Seen, Problem> {
    let Some(entry) = context.store.get(key, Fetch::Record).await? else { return Ok(Seen::Released) };
    if Record::decode(entry.record()).is_ok_and(|record| awaited.goes_on(&record, entry.age())) {
        return Ok(Seen::Owned);
    }
    let _room = context.limits.room_to_fetch(context.store.timeout).await?;
    Ok(context.store.get(key, Fetch::WithResponse).await?.map_or(Seen::Released, Seen::Left))
}
