//! Matches a paywall's call to the request that caused it.
//!
//! A call shows nothing of that request but its authorization. So requests with one authorization take turns,
//! and a turn lasts until the app has answered, even if the buyer has left. Otherwise an abandoned request
//! could settle, at its own price, in the name of the next.

use std::{
    collections::{HashMap, VecDeque},
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::{
    sync::{Mutex as Queue, OwnedMutexGuard, mpsc, oneshot},
    time::{Instant, sleep_until, timeout_at},
};
use tokio_util::sync::CancellationToken;

use super::call::Call;
use crate::lock::lock;

/// A paywall makes one call at a time.
const MAX_QUEUED_CALLS: usize = 2;
/// How long the app's answer is waited for once nobody wants it.
const MAX_LINGER: Duration = Duration::from_secs(10 * 60);
const MAX_PARKED: usize = 65_536;

pub(crate) struct Switchboard {
    contenders: Mutex<HashMap<String, Contenders>>,
    capacity: usize,
    /// Ends the visits that nobody waits for, oldest first.
    lingering: Mutex<VecDeque<oneshot::Sender<()>>>,
    parked: AtomicUsize,
}

/// The requests with one authorization.
#[derive(Default)]
struct Contenders {
    tickets: usize,
    queue: Arc<Queue<()>>,
    channel: Option<Channel>,
}

/// The way to the request whose turn it is.
#[derive(Clone)]
pub(super) struct Channel {
    pub(super) calls: mpsc::Sender<Call>,
    /// Refuses the calls that the request has taken and will never answer.
    pub(super) cut: CancellationToken,
}

/// A place in the queue for an authorization.
pub(crate) struct Ticket {
    board: Arc<Switchboard>,
    authorization: String,
    queue: Arc<Queue<()>>,
}

/// The right to send an authorization to the app. One request may do so twice: to buy, and for a free run.
pub(crate) struct Turn {
    at_app: Arc<Queue<()>>,
    _held: OwnedMutexGuard<()>,
    ticket: Ticket,
}

/// To be held until the app has answered.
pub(crate) struct Visit {
    _at_app: OwnedMutexGuard<()>,
    _turn: Arc<Turn>,
}

impl Switchboard {
    pub(crate) fn new(capacity: usize) -> Arc<Self> {
        Arc::new(Self {
            contenders: Mutex::default(),
            capacity,
            lingering: Mutex::default(),
            parked: AtomicUsize::new(0),
        })
    }

    /// `None` if too many authorizations are under way.
    pub(crate) fn ticket(self: &Arc<Self>, authorization: String) -> Option<Ticket> {
        let mut contenders = lock(&self.contenders);
        if contenders.len() >= self.capacity + self.parked.load(Relaxed)
            && !contenders.contains_key(&authorization)
            && !self.end_oldest_lingering()
        {
            return None;
        }
        let these = contenders.entry(authorization.clone()).or_default();
        these.tickets += 1;
        Some(Ticket { board: self.clone(), authorization, queue: these.queue.clone() })
    }

    /// Waits out a visit that nobody wants, for as long as no new payment needs its place. Returns when its turn
    /// is over.
    pub(crate) async fn linger(&self) -> Instant {
        let over = Instant::now() + MAX_LINGER;
        let (end, ended) = oneshot::channel();
        {
            let mut lingering = lock(&self.lingering);
            lingering.retain(|other| !other.is_closed());
            lingering.push_back(end);
        }
        _ = timeout_at(over, ended).await;
        over
    }

    /// The app may still be working on a visit whose connection was closed. So its turn goes on, outside the capacity.
    pub(crate) async fn park_until(&self, over: Instant) {
        if self.parked.fetch_add(1, Relaxed) < MAX_PARKED {
            sleep_until(over).await;
        }
        self.parked.fetch_sub(1, Relaxed);
    }

    fn end_oldest_lingering(&self) -> bool {
        let mut lingering = lock(&self.lingering);
        std::iter::from_fn(|| lingering.pop_front()).any(|end| end.send(()).is_ok())
    }

    pub(super) fn channel(&self, authorization: &str) -> Option<Channel> {
        lock(&self.contenders).get(authorization)?.channel.clone()
    }
}

impl Ticket {
    pub(crate) async fn turn(self) -> Arc<Turn> {
        let held = self.queue.clone().lock_owned().await;
        Arc::new(Turn { at_app: Arc::default(), _held: held, ticket: self })
    }

    fn connect(&self, channel: Option<Channel>) {
        let mut contenders = lock(&self.board.contenders);
        let these = contenders.get_mut(&self.authorization);
        if let Some(earlier) = these.and_then(|these| std::mem::replace(&mut these.channel, channel)) {
            earlier.cut.cancel();
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut contenders = lock(&self.board.contenders);
        let Some(these) = contenders.get_mut(&self.authorization) else { return };
        these.tickets -= 1;
        if these.tickets == 0 {
            contenders.remove(&self.authorization);
        }
    }
}

impl Turn {
    /// Refuses the calls of this turn's earlier visit, waits for the app to answer that, and takes calls anew.
    pub(crate) async fn visit(self: Arc<Self>) -> (Visit, mpsc::Receiver<Call>) {
        self.ticket.connect(None);
        let at_app = self.at_app.clone().lock_owned().await;
        let (calls, receiver) = mpsc::channel(MAX_QUEUED_CALLS);
        self.ticket.connect(Some(Channel { calls, cut: CancellationToken::new() }));
        (Visit { _at_app: at_app, _turn: self }, receiver)
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use tokio::time::timeout;

    use super::*;

    const ONE: &str = "one";
    const OTHER: &str = "other";

    async fn is_stuck(future: impl Future) -> bool {
        timeout(Duration::from_secs(3600), future).await.is_err()
    }

    #[tokio::test(start_paused = true)]
    async fn a_turn_outlasts_its_request_until_the_app_has_answered() {
        let board = Switchboard::new(1);
        let (visit, calls) = board.ticket(ONE.into()).unwrap().turn().await.visit().await;
        drop(calls);
        let mut next = pin!(board.ticket(ONE.into()).unwrap().turn());
        assert!(is_stuck(&mut next).await);
        assert!(board.channel(ONE).unwrap().calls.is_closed());
        assert!(board.ticket(OTHER.into()).is_none());

        drop(visit);
        drop(next.await);
        assert!(lock(&board.contenders).is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn an_evicted_visit_keeps_its_turn_outside_the_capacity() {
        let (board, began) = (Switchboard::new(1), Instant::now());
        let (visit, _) = board.ticket(ONE.into()).unwrap().turn().await.visit().await;
        let lingering = board.clone();
        tokio::spawn(async move {
            lingering.park_until(lingering.linger().await).await;
            drop(visit);
        });
        tokio::task::yield_now().await;
        drop(board.ticket(OTHER.into()).expect("the visit gives way"));
        tokio::task::yield_now().await;

        let other = board.ticket(OTHER.into()).expect("a parked visit takes no room");
        assert!(board.ticket("third".into()).is_none());
        drop(board.ticket(ONE.into()).unwrap().turn().await);
        assert_eq!(began.elapsed(), MAX_LINGER);
        assert!(board.ticket("third".into()).is_none());
        drop(other);
    }

    #[tokio::test(start_paused = true)]
    async fn a_second_visit_cuts_off_the_first_and_waits_for_its_answer() {
        let board = Switchboard::new(1);
        let turn = board.ticket(ONE.into()).unwrap().turn().await;
        let (first, _calls) = turn.clone().visit().await;
        let channel = board.channel(ONE).unwrap();
        let mut second = pin!(turn.visit());
        assert!(is_stuck(&mut second).await);
        assert!(channel.cut.is_cancelled() && board.channel(ONE).is_none());

        drop(first);
        let _second = second.await;
        assert!(!board.channel(ONE).unwrap().cut.is_cancelled());
    }
}
