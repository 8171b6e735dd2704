//! The room for requests' bodies, in which an upload that drags on gives way to a new one.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::{sync::watch, time::Instant};

use super::{
    budget::{Budget, Permit},
    lock::lock,
};

/// A younger upload keeps its room, or under load none would ever end.
const GRACE: Duration = Duration::from_secs(1);

type Arrival = (Instant, u64);

pub(crate) struct Uploads {
    budget: Arc<Budget>,
    /// This much of each body is outside the budget, so that no crowd of long ones stops an ordinary request.
    short_bytes: usize,
    /// Those that are under way and have room, oldest first.
    holders: Mutex<BTreeMap<Arrival, watch::Sender<bool>>>,
}

/// One body, for as long as it is arriving.
pub(crate) struct Upload<'a> {
    uploads: &'a Uploads,
    arrival: Arrival,
    length: usize,
    permit: Option<Permit>,
    /// After the permit, since its closing says that the room is free.
    must_leave: Option<watch::Receiver<bool>>,
}

impl Uploads {
    pub(crate) fn new(bytes: usize, short_bytes: usize) -> Self {
        Self { budget: Arc::new(Budget::new(bytes)), short_bytes, holders: Mutex::default() }
    }

    pub(crate) fn begin(&self) -> Upload<'_> {
        let (arrival, permit) = ((Instant::now(), rand::random()), Permit::of(&self.budget, 0));
        Upload { uploads: self, arrival, length: 0, permit, must_leave: None }
    }

    fn oldest_before(&self, arrival: Arrival) -> Option<watch::Sender<bool>> {
        let mut holders = lock(&self.holders);
        let oldest =
            holders.first_entry().filter(|it| *it.key() < arrival && it.key().0.elapsed() >= GRACE)?;
        Some(oldest.remove())
    }
}

impl Upload<'_> {
    /// Returns whether there is room for `bytes` more.
    pub(crate) async fn grow(&mut self, bytes: usize) -> bool {
        let counted = self.length.max(self.uploads.short_bytes);
        self.length += bytes;
        let (Some(permit), more @ 1..) = (&mut self.permit, self.length.saturating_sub(counted)) else {
            return true;
        };
        while !permit.grow(more) {
            let Some(oldest) = self.uploads.oldest_before(self.arrival) else { return false };
            oldest.send_replace(true);
            oldest.closed().await;
        }
        self.must_leave.get_or_insert_with(|| {
            let (sender, receiver) = watch::channel(false);
            lock(&self.uploads.holders).insert(self.arrival, sender);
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
            lock(&self.uploads.holders).remove(&self.arrival);
        }
    }
}
