//! The requests in this process that wait for an owner.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use tokio::sync::{Notify, watch};

use super::problem::Problem;
use crate::{
    base::{Budget, Key},
    store::Entry,
};

/// What the owner left, or `None` until it has gone.
pub(crate) type Seen = Option<Result<Option<Entry>, Problem>>;

pub(crate) struct Waiters {
    by_purchase: Mutex<HashMap<Key, Arc<Watch>>>,
    pub(crate) per_purchase: usize,
    pub(crate) waiters: Arc<Budget>,
}

pub(crate) struct Watch {
    pub(crate) wake: Notify,
    pub(crate) seen: watch::Sender<Seen>,
}

impl Waiters {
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

    pub(crate) fn lock(&self) -> MutexGuard<'_, HashMap<Key, Arc<Watch>>> {
        self.by_purchase.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
