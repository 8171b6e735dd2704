//! The requests in this process that are in a [line](crate::purchase::Line), as its writer sees them.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex},
};

use tokio::sync::{Notify, oneshot};

use crate::{
    base::{Key, Signals, lock},
    purchase::{Assignment, Departure, Intent, LineRequest, Problem},
};

#[derive(Default)]
pub(crate) struct Lines(Mutex<AllLines>);

#[derive(Default)]
struct AllLines {
    by_line: HashMap<Key, LocalLine>,
    tickets: u64,
}

#[derive(Default)]
struct LocalLine {
    waiting: BTreeMap<u64, Waiting>,
    news: Arc<Notify>,
}

pub(crate) struct Waiting {
    pub(crate) request: LineRequest,
    signals: Signals,
    answer: Option<oneshot::Sender<Result<Assignment, Problem>>>,
}

impl Lines {
    /// Returns the request's ticket, and where its assignment will come. The first request of a line has `start` its writer.
    pub(crate) fn enter(
        &self,
        line: Key,
        request: LineRequest,
        signals: Signals,
        start: impl FnOnce(Arc<Notify>),
    ) -> (u64, oneshot::Receiver<Result<Assignment, Problem>>) {
        let (AllLines { by_line, tickets }, (answer, answered)) = (&mut *lock(&self.0), oneshot::channel());
        let local = by_line.entry(line).and_modify(|local| local.news.notify_one()).or_insert_with(|| {
            let local = LocalLine::default();
            start(local.news.clone());
            local
        });
        *tickets += 1;
        local.waiting.insert(*tickets, Waiting { request, signals, answer: Some(answer) });
        (*tickets, answered)
    }

    pub(crate) fn leave(&self, line: Key, ticket: u64, departure: Departure) {
        if let Some(local) = lock(&self.0).by_line.get_mut(&line)
            && let Some(entry) = local.waiting.get_mut(&ticket)
        {
            entry.request.intent = Intent::Leave(departure);
            local.news.notify_one();
        }
    }

    pub(crate) fn with_requests<T>(
        &self,
        line: Key,
        act: impl FnOnce(&mut BTreeMap<u64, Waiting>) -> T,
    ) -> T {
        act(&mut lock(&self.0).by_line.entry(line).or_default().waiting)
    }

    /// Under the lock, so that nobody joins a line whose writer is leaving.
    pub(crate) fn close_if_empty(&self, line: Key) -> bool {
        let by_line = &mut lock(&self.0).by_line;
        by_line.get(&line).is_some_and(|local| local.waiting.is_empty()) && by_line.remove(&line).is_some()
    }
}

impl Waiting {
    /// An attempt can go on long after its buyer has hung up.
    pub(crate) fn request(&self) -> LineRequest {
        let intent = match &self.request.intent {
            Intent::Ask(_) if self.signals.has_hung_up() => Intent::Leave(Departure::Withdraw),
            Intent::Stay(_) if self.signals.may_have_left() => {
                // A connection that is still open will be sent the response, when this place is no longer its own.
                Intent::Leave(Departure::Abandon { was_shown: !self.signals.has_hung_up() })
            }
            intent => intent.clone(),
        };
        LineRequest { intent, ..self.request.clone() }
    }

    pub(crate) fn is_asking(&self) -> bool {
        self.answer.is_some()
    }

    pub(crate) fn answer(&mut self, answer: Result<Assignment, Problem>) {
        let Some(asker) = self.answer.take().filter(|_| matches!(self.request.intent, Intent::Ask(_))) else {
            return;
        };
        self.request.intent = match answer {
            Ok(Assignment::Own { .. }) => Intent::Stay(self.request.own),
            Ok(Assignment::HandOver(offer)) => Intent::Stay(offer.purchase),
            Err(_) => Intent::Leave(Departure::Withdraw),
        };
        _ = asker.send(answer);
    }
}
