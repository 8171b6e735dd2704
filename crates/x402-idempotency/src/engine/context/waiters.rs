//! The requests in this process that wait for an owner. Those of one purchase share one watch.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use tokio::sync::{Notify, watch};

use crate::{
    base::{Budget, Key, Permit, lock, telemetry},
    purchase::Problem,
    store::Entry,
};

/// What a watch knows of a purchase.
#[derive(Clone)]
pub(crate) enum Seen {
    Owned,
    /// The owner has gone, and left this.
    Left(Entry),
    Released,
    Failed(Problem),
}

pub(crate) struct Waiters {
    watches: Mutex<HashMap<Key, Arc<Watch>>>,
    per_purchase: usize,
    in_all: Arc<Budget>,
}

pub(crate) struct Watch {
    wake: Notify,
    joined: Notify,
    seen: watch::Sender<Seen>,
}

pub(crate) enum News {
    /// An owner in this process has gone.
    OwnerLeft,
    Joined,
    Deserted,
}

impl Watch {
    pub(crate) async fn news(&self) -> News {
        tokio::select! {
            biased;
            () = self.wake.notified() => News::OwnerLeft,
            () = self.joined.notified() => News::Joined,
            () = self.seen.closed() => News::Deserted,
        }
    }
}

/// One waiting request.
pub(crate) struct Waiter {
    pub(crate) seen: watch::Receiver<Seen>,
    _permit: Permit,
}

impl Waiters {
    pub(crate) fn new(per_purchase: usize, in_all: usize) -> Self {
        Self { watches: Mutex::default(), per_purchase, in_all: Arc::new(Budget::new(in_all)) }
    }

    /// `None` past a limit. The first waiter of a purchase has `start` keep its watch.
    pub(crate) fn join(&self, key: Key, start: impl FnOnce(Arc<Watch>)) -> Option<Waiter> {
        let permit = Permit::of(&self.in_all, 1)?;
        let mut watches = lock(&self.watches);
        if watches.get(&key).map_or(0, |watch| watch.seen.receiver_count()) >= self.per_purchase {
            return None;
        }
        let watch = watches.entry(key).or_insert_with(|| {
            let watch = Arc::new(Watch {
                wake: Notify::new(),
                joined: Notify::new(),
                seen: watch::Sender::new(Seen::Owned),
            });
            start(watch.clone());
            watch
        });
        watch.joined.notify_one();
        telemetry::waiters(1.0);
        Some(Waiter { seen: watch.seen.subscribe(), _permit: permit })
    }

    /// Tells this process's waiters that the owner has gone.
    pub(crate) fn wake(&self, key: &Key) {
        if let Some(watch) = lock(&self.watches).get(key) {
            watch.wake.notify_one();
        }
    }

    /// Has this process's waiters look whether there is a response to join.
    pub(crate) fn nudge(&self, key: &Key) {
        if let Some(watch) = lock(&self.watches).get(key) {
            watch.seen.send_modify(|_| {});
        }
    }

    /// Ends a watch, giving its waiters what it saw.
    pub(crate) fn end(&self, key: &Key, seen: Seen) {
        if let Some(watch) = lock(&self.watches).remove(key) {
            watch.seen.send_replace(seen);
        }
    }

    /// Ends a watch if its waiters have all left. Under the lock, so that nobody joins one that is ending.
    pub(crate) fn end_if_deserted(&self, key: &Key) -> bool {
        let mut watches = lock(&self.watches);
        watches.get(key).is_some_and(|watch| watch.seen.is_closed()) && watches.remove(key).is_some()
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        telemetry::waiters(-1.0);
    }
}
