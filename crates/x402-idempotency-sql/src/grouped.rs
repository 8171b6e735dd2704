//! One statement for all the calls that are waiting in one queue.
//!
//! A statement costs far more than a row does: round trips, planning and a commit. A call on an idle store runs
//! at once, as a group of one. On a busy one, writes gather for a moment, or statements would follow each other with no
//! break and use up the processor on a few rows each.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use bytes::Bytes;
use sqlx::SqlStr;
use tokio::{
    sync::{Notify, oneshot},
    task::JoinSet,
    time::{Instant, timeout, timeout_at},
};

use crate::{
    database::Database,
    error::CallError,
    row::{Row, Rows},
    statement::{Parameter, Statement, checked},
};

const MOST_CALLS: usize = 32;
/// This many calls go at once, however busy the store is.
const ENOUGH_CALLS: usize = 24;
/// A longer call or answer runs alone, so that it makes no other one late.
pub(crate) const MOST_BYTES: usize = 64 * 1024;
/// How long the next groups wait for those that are running.
const GATHERING: Duration = Duration::from_millis(5);
/// After this a group splits up, so that a locked row holds up only its own call.
const GROUP_LOCK_TIMEOUT: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
pub(crate) enum Access {
    Read,
    Write,
    /// A write that no buyer waits for.
    Booking,
}

pub(crate) struct Grouped {
    sql: SqlStr,
    queue: Arc<Queue>,
}

struct Queue {
    access: Access,
    waiting: Mutex<Vec<Call>>,
    /// Held while groups run, so that the next calls gather. It says until when they go on gathering.
    running: tokio::sync::Mutex<Option<Instant>>,
    has_enough: Notify,
}

type Answer = Result<Option<Box<dyn Row>>, CallError>;

struct Call {
    sql: SqlStr,
    database: Database,
    key: Bytes,
    parameters: Vec<Parameter>,
    answer: oneshot::Sender<Answer>,
}

impl Grouped {
    /// `sql` reads its `KEYS`, or its `CALLS`, whose `column1` is the key. It returns at most one row for each, with that key first.
    pub(crate) fn new(access: Access, sql: String) -> Self {
        let (waiting, running, has_enough) = Default::default();
        Self { sql: checked(sql), queue: Arc::new(Queue { access, waiting, running, has_enough }) }
    }

    /// Another kind of write, which shares this one's queue, and so its round trips and its commits.
    pub(crate) fn beside(&self, sql: String) -> Self {
        Self { sql: checked(sql), queue: self.queue.clone() }
    }

    /// The row that the statement returned for this call. A write has been committed by then.
    pub(crate) async fn call(
        &self,
        database: &Database,
        key: &[u8],
        rest: impl IntoIterator<Item = Parameter>,
    ) -> Answer {
        let (key, (answer, answered)) = (Bytes::copy_from_slice(key), oneshot::channel());
        let parameters = [Parameter::Bytes(Some(key.clone()))].into_iter().chain(rest).collect();
        self.queue.push(Call { sql: self.sql.clone(), database: database.clone(), key, parameters, answer });
        let answer =
            timeout(database.timeout, answered).await.map_err(|_| CallError::TimedOut(database.timeout))?;
        answer.map_err(|_| sqlx::Error::WorkerCrashed)?
    }
}

impl Queue {
    /// The first to wait starts the task that runs them all. So no task outlives its calls, and the store works
    /// on any runtime.
    fn push(self: &Arc<Self>, call: Call) {
        let mut waiting = self.waiting();
        // If that caller has gone, its runtime may have taken the task along.
        let needs_task = waiting.first().is_none_or(|first| first.answer.is_closed());
        waiting.push(call);
        if waiting.len() == ENOUGH_CALLS {
            self.has_enough.notify_one();
        }
        drop(waiting);
        if needs_task {
            tokio::spawn(self.clone().serve());
        }
    }

    async fn serve(self: Arc<Self>) {
        let mut gathers_until = self.running.lock().await;
        while let Some(until) = gathers_until.filter(|until| *until > Instant::now())
            && (1..ENOUGH_CALLS).contains(&self.waiting().len())
        {
            _ = timeout_at(until, self.has_enough.notified()).await;
        }
        // Tasks that were woken together are about to call too, so they get turns for as long as calls keep coming.
        let mut gathered = 0;
        while (gathered + 1..MOST_CALLS).contains(&self.waiting().len()) {
            gathered = self.waiting().len();
            tokio::task::yield_now().await;
        }
        let waiting = std::mem::take(&mut *self.waiting());
        let (count, started) = (waiting.len(), Instant::now());
        let mut running: JoinSet<()> =
            into_groups(waiting.into_iter()).map(|group| self.access.run(group)).collect();
        _ = timeout(GATHERING, async { while running.join_next().await.is_some() {} }).await;
        running.detach_all();
        *gathers_until = self.access.pace(count + self.waiting().len()).map(|pace| started + pace);
    }

    fn waiting(&self) -> MutexGuard<'_, Vec<Call>> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Access {
    /// How long after a group's start the next may gather, if so many `calls` were in it or came while it ran.
    fn pace(self, calls: usize) -> Option<Duration> {
        match (self, calls) {
            // One buyer alone can have five under way.
            (Self::Write, 6..) => Some(Duration::from_millis(8)),
            (Self::Booking, 2..) => Some(Duration::from_millis(25)),
            _ => None,
        }
    }

    async fn run(self, group: Vec<Call>) {
        match self.execute(&group).await {
            // It was rolled back, perhaps for one call's sake. Any other failure may have been committed.
            Err(error) if group.len() > 1 && error.is_refusal() => {
                for call in group.into_iter().filter(|call| !call.answer.is_closed()) {
                    let alone = vec![call];
                    tokio::spawn(async move { hand_out(self.execute(&alone).await, alone) });
                }
            }
            outcome => hand_out(outcome, group),
        }
    }

    async fn execute(self, group: &[Call]) -> Result<Rows, CallError> {
        let part = |calls: &[Call]| {
            Statement::for_calls(&calls[0].sql, calls.iter().map(|call| call.parameters.clone()).collect())
        };
        let statement = group.chunk_by(|one, other| one.sql == other.sql).map(part).reduce(Statement::and);
        let (Some(statement), Some(Call { database: Database { backend, timeout }, .. })) =
            (statement, group.first())
        else {
            return Ok(Rows::new());
        };
        let lock_timeout = if group.len() > 1 { GROUP_LOCK_TIMEOUT.min(*timeout) } else { *timeout };
        match self {
            Self::Read => backend.clone().read(statement, *timeout).await,
            Self::Write | Self::Booking => backend.clone().write(statement, *timeout, lock_timeout).await,
        }
    }
}

/// No key is twice in a group. The keys of each kind of call are in order, so that replicas seldom wait for each other
/// in a circle, which [`GROUP_LOCK_TIMEOUT`] ends.
fn into_groups(calls: impl Iterator<Item = Call>) -> impl Iterator<Item = Vec<Call>> {
    let mut keys = HashSet::new();
    let (mut together, alone): (Vec<_>, Vec<_>) =
        calls.filter(|call| !call.answer.is_closed()).partition(|call| {
            call.parameters.iter().map(Parameter::len).sum::<usize>() <= MOST_BYTES
                && keys.insert(call.key.clone())
        });
    together.sort_by(|one, other| (one.sql.as_str(), &one.key).cmp(&(other.sql.as_str(), &other.key)));
    let mut together = together.into_iter();
    let groups = std::iter::repeat_with(move || together.by_ref().take(MOST_CALLS).collect::<Vec<_>>());
    groups.take_while(|group| !group.is_empty()).chain(alone.into_iter().map(|call| vec![call]))
}

fn hand_out(outcome: Result<Rows, CallError>, group: Vec<Call>) {
    let mut outcome = outcome.map_err(Arc::new);
    for call in group {
        let answer = match &mut outcome {
            Ok(rows) => {
                let own = rows.iter().position(|row| row.bytes(0).is_ok_and(|key| key == call.key));
                Ok(own.map(|index| rows.swap_remove(index)))
            }
            Err(error) => Err(CallError::Shared(error.clone())),
        };
        _ = call.answer.send(answer);
    }
}
