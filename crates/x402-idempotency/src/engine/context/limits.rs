//! What keeps a process within its memory, its sockets and its processors.

use std::{
    collections::VecDeque,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::timeout,
};

use crate::{
    base::{Budget, Permit, Signals, Uploads, lock},
    purchase::Problem,
};

/// The fetches under way may bring a quarter of the replay budget between them, counted in this many parts.
const FETCH_PARTS: u32 = 4096;

/// However long a response may be, this many fetches run at once.
const FEWEST_FETCHES: u32 = 8;

/// Of all the MCP messages that are held at once, past the first part of each.
const MESSAGE_BYTES: usize = 256 << 20;

pub(crate) struct Limits {
    /// Apart from the uploads, since a message is read before anything shows that it is paid.
    pub(crate) messages: Uploads,
    /// Three budgets, so that neither uploads nor slow readers can keep a response from being stored.
    pub(crate) uploads: Uploads,
    pub(crate) response_bytes: Arc<Budget>,
    pub(crate) replay_bytes: Arc<Budget>,
    /// And two for what is on its way to and from the body store.
    pub(crate) storing_bytes: Arc<Budget>,
    pub(crate) fetching_bytes: Arc<Budget>,
    /// How many claims in doubt may be in the course of being taken back.
    pub(crate) withdrawals: Arc<Budget>,
    /// One for each thread that may be working out the fingerprint of a long body.
    pub(crate) fingerprinting: Arc<Semaphore>,
    fetches: Semaphore,
    /// The highest `max_response_bytes` of any route.
    longest_response: AtomicUsize,
    /// Counts the attempts that go on although their buyers have left.
    abandoned: Arc<Budget>,
    max_abandoned: usize,
    /// Those that could give way when they were left, oldest first.
    stoppable: Mutex<VecDeque<Signals>>,
}

impl Limits {
    pub(crate) fn new(buffer_bytes: usize, max_abandoned: usize) -> Self {
        let budget = |limit| Arc::new(Budget::new(limit));
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            messages: Uploads::new(MESSAGE_BYTES, 64 << 10),
            uploads: Uploads::new(buffer_bytes, 16 << 10),
            response_bytes: budget(buffer_bytes),
            replay_bytes: budget(buffer_bytes),
            storing_bytes: budget(buffer_bytes),
            fetching_bytes: budget(buffer_bytes),
            withdrawals: budget(10_000),
            fingerprinting: Arc::new(Semaphore::new(cores.div_ceil(2))),
            fetches: Semaphore::new(FETCH_PARTS as usize),
            longest_response: AtomicUsize::new(0),
            abandoned: budget(usize::MAX),
            max_abandoned,
            stoppable: Mutex::default(),
        }
    }

    pub(crate) fn expect_responses_of(&self, bytes: usize) {
        self.longest_response.fetch_max(bytes, Relaxed);
    }

    /// Room for a store call that may bring a response. Its length is not known until it has come,
    /// and by then the store has buffered it too.
    pub(crate) async fn room_to_fetch(&self, patience: Duration) -> Result<SemaphorePermit<'_>, Problem> {
        let part = (self.replay_bytes.limit() / 4 / FETCH_PARTS as usize).max(1);
        let parts = u32::try_from(self.longest_response.load(Relaxed).div_ceil(part)).unwrap_or(u32::MAX);
        let acquiring = self.fetches.acquire_many(parts.min(FETCH_PARTS / FEWEST_FETCHES));
        timeout(patience, acquiring).await.ok().and_then(Result::ok).ok_or_else(Problem::overloaded)
    }

    /// Held by an attempt from when its buyer leaves. It is never refused, since the attempt must end.
    pub(crate) fn count_abandoned(&self, signals: &Signals) -> Option<Permit> {
        let permit = Permit::of(&self.abandoned, 1);
        let mut stoppable = lock(&self.stoppable);
        stoppable.push_back(signals.clone());
        stoppable.retain(Signals::may_give_way);
        drop(stoppable);
        if !self.may_start_attempt() {
            self.stop_oldest_abandoned();
        }
        permit
    }

    /// Returns whether there was one that has presented nothing, such as one whose handler hangs.
    pub(crate) fn stop_oldest_abandoned(&self) -> bool {
        let mut stoppable = lock(&self.stoppable);
        std::iter::from_fn(|| stoppable.pop_front())
            .find(Signals::may_give_way)
            .inspect(Signals::ask_to_give_way)
            .is_some()
    }

    pub(crate) fn may_start_attempt(&self) -> bool {
        self.abandoned.used() < self.max_abandoned
    }
}
