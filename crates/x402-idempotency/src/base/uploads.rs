//! The room for requests' bodies, in which an upload that drags on gives way to a new one.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::{sync::watch, time::Instant};

use super::budget::{Budget, Permit};

/// This much of each body is outside the budget, so that no crowd of long ones stops an ordinary request.
const SHORT_BYTES: usize = 16 * 1024;
/// A younger upload keeps its room, or under load none would ever end.
const GRACE: Duration = Duration::from_secs(1);

type Turn = (Instant, u64);

pub(crate) struct Uploads {
    budget: Arc<Budget>,
    /// Those that are under way and have room, oldest first.
    holders: Mutex<BTreeMap<Turn, watch::Sender<bool>>>,
}

/// One body, for as long as it is arriving.
pub(crate) struct Upload<'a> {
    uploads: &'a Uploads,
    turn: Turn,
    length: usize,
    permit: Option<Permit>,
    /// After the permit, since its closing says that the room is free.
    must_leave: Option<watch::Receiver<bool>>,
}

impl Uploads {
    pub(crate) fn new(bytes: usize) -> Self {
        Self { budget: Arc::new(Budget::new(bytes)), holders: Mutex::default() }
    }

    pub(crate) fn begin(&self) -> Upload<'_> {
        let (turn, permit) = ((Instant::now(), rand::random()), Permit::of(&self.budget, 0));
        Upload { uploads: self, turn, length: 0, permit, must_leave: None }
    }

    fn holders(&self) -> MutexGuard<'_, BTreeMap<Turn, watch::Sender<bool>>> {
        self.holders.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn oldest_before(&self, turn: Turn) -> Option<watch::Sender<bool>> {
        let mut holders = self.holders();
        let oldest = holders.first_entry().filter(|it| *it.key() < turn && it.key().0.elapsed() >= GRACE)?;
        Some(oldest.remove())
    }
}

impl Upload<'_> {
    /// Returns whether there is room for `bytes` more.
    pub(crate) async fn grow(&mut self, bytes: usize) -> bool {
        let counted = self.length.max(SHORT_BYTES);
        self.length += bytes;
        let (Some(permit), more @ 1..) = (&mut self.permit, self.length.saturating_sub(counted)) else {
            return true;
        };
        while !permit.grow(more) {
            let Some(oldest) = self.uploads.oldest_before(self.turn) else { return false };
            oldest.send_replace(true);
            oldest.closed().await;
        }
        self.must_leave.get_or_insert_with(|| {
            let (sender, receiver) = watch::channel(false);
            self.uploads.holders().insert(self.turn, sender);
            receiver
        });
        true
    }

    /// Ends once another upload needs its room.
    pub(crate) async fn displaced(&mut self) {
        match &mut self.must_leave {
            Some(must_leave) => _ = must_leave.wait_for(|must| *must).await,
            None => std::future::pending().await,
        }
    }

    /// A whole body keeps its room.
    pub(crate) fn finish(mut self) -> Option<Permit> {
        self.permit.take()
    }
}

impl Drop for Upload<'_> {
    fn drop(&mut self) {
        if self.must_leave.is_some() {
            self.uploads.holders().remove(&self.turn);
        }
    }
}
