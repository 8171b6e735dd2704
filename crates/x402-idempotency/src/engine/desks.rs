//! The requests in this process that are in a [line](crate::record::Line), as its keeper sees them.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use tokio::sync::{Notify, oneshot};

use super::problem::Problem;
use crate::{
    base::{Key, Signals},
    record::{Departure, Guest, Turn, Wish},
};

#[derive(Default)]
pub(crate) struct Lines(Mutex<Desks>);

#[derive(Default)]
struct Desks {
    by_line: HashMap<Key, Desk>,
    tickets: u64,
}

#[derive(Default)]
struct Desk {
    visits: BTreeMap<u64, Visit>,
    news: Arc<Notify>,
}

pub(super) struct Visit {
    pub(super) guest: Guest,
    signals: Signals,
    answer: Option<oneshot::Sender<Result<Turn, Problem>>>,
}

impl Lines {
    /// Returns the guest's ticket, and where its turn will come. The first guest of a line has `start` its keeper.
    pub(super) fn enter(
        &self,
        line: Key,
        guest: Guest,
        signals: Signals,
        start: impl FnOnce(Arc<Notify>),
    ) -> (u64, oneshot::Receiver<Result<Turn, Problem>>) {
        let (Desks { by_line, tickets }, (answer, answered)) = (&mut *self.lock(), oneshot::channel());
        let desk = by_line.entry(line).and_modify(|desk| desk.news.notify_one()).or_insert_with(|| {
            let desk = Desk::default();
            start(desk.news.clone());
            desk
        });
        *tickets += 1;
        desk.visits.insert(*tickets, Visit { guest, signals, answer: Some(answer) });
        (*tickets, answered)
    }

    pub(super) fn leave(&self, line: Key, ticket: u64, departure: Departure) {
        if let Some(desk) = self.lock().by_line.get_mut(&line)
            && let Some(visit) = desk.visits.get_mut(&ticket)
        {
            visit.guest.wish = Wish::Leave(departure);
            desk.news.notify_one();
        }
    }

    fn lock(&self) -> MutexGuard<'_, Desks> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn with_visits<T>(&self, line: Key, act: impl FnOnce(&mut BTreeMap<u64, Visit>) -> T) -> T {
        act(&mut self.lock().by_line.entry(line).or_default().visits)
    }

    /// Under the lock, so that nobody comes to a desk whose keeper is leaving.
    pub(super) fn close_if_empty(&self, line: Key) -> bool {
        let by_line = &mut self.lock().by_line;
        by_line.get(&line).is_some_and(|desk| desk.visits.is_empty()) && by_line.remove(&line).is_some()
    }
}

impl Visit {
    /// An attempt can go on long after its buyer has hung up.
    pub(super) fn guest(&self) -> Guest {
        let wish = match &self.guest.wish {
            Wish::Ask(_) if self.signals.has_hung_up() => Wish::Leave(Departure::Withdraw),
            Wish::Stay(_) if self.signals.has_hung_up() => {
                Wish::Leave(Departure::Abandon { was_shown: false })
            }
            wish => wish.clone(),
        };
        Guest { wish, ..self.guest.clone() }
    }

    pub(super) fn is_asking(&self) -> bool {
        self.answer.is_some()
    }

    pub(super) fn answer(&mut self, answer: Result<Turn, Problem>) {
        let Some(asker) = self.answer.take().filter(|_| matches!(self.guest.wish, Wish::Ask(_))) else {
            return;
        };
        self.guest.wish = match answer {
            Ok(Turn::Own { .. }) => Wish::Stay(self.guest.own),
            Ok(Turn::Heir(offer)) => Wish::Stay(offer.purchase),
            Err(_) => Wish::Leave(Departure::Withdraw),
        };
        _ = asker.send(answer);
    }
}
