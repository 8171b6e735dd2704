//! Keeps this process's part of each [line](Line). One task writes a line for all of the requests in it,
//! so they never contend with each other.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout},
};

use super::context::Context;
use crate::{
    base::{Key, Signals, Version},
    purchase::{
        Assignment, Charged, Departure, Intent, Line, LineRequest, LineRequests, LineRules, LineWriter,
        Offer, Problem, Showing,
    },
    store::{Entry, Fetch, Write},
};

/// How often a writer looks for the answers that its requests wait for, and for others' questions.
const ANSWER_PAUSE: Duration = Duration::from_millis(50);
const QUESTION_PAUSE: Duration = Duration::from_millis(400);

/// Says that a request's buyer is waiting. Once it is dropped, the purchase counts as abandoned unless
/// it was shown whole.
pub(crate) struct Ticket {
    context: Arc<Context>,
    line: Key,
    ticket: u64,
    departure: Departure,
}

impl Ticket {
    /// Waits until the request may go on with its own purchase, or has an abandoned one.
    pub(crate) async fn take(
        context: &Arc<Context>,
        line: Key,
        rules: LineRules,
        request: LineRequest,
        signals: &Signals,
    ) -> Result<(Self, Assignment), Problem> {
        let start = |news| context.background.spawn(write_while_in_use(context.clone(), line, rules, news));
        let (ticket, answered) = context.lines.enter(line, request, signals.clone(), start);
        let mut held = Self { context: context.clone(), line, ticket, departure: Departure::Withdraw };
        let assignment = answered.await.unwrap_or_else(|_| Err(Problem::in_progress(Charged::Unknown)))?;
        held.note(Showing::Nothing);
        Ok((held, assignment))
    }

    pub(crate) fn note(&mut self, showing: Showing) {
        self.departure = match showing {
            Showing::Whole => Departure::Done,
            _ => Departure::Abandon { was_shown: showing == Showing::Part },
        };
    }

    pub(crate) fn leave(mut self, departure: Departure) {
        self.departure = departure;
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.context.lines.leave(self.line, self.ticket, self.departure);
    }
}

/// A line that is only read to say what may be owed, or to keep it, is written no more often than this.
const TOUCH_INTERVAL: Duration = Duration::from_secs(10);
const KEEP_INTERVAL: Duration = Duration::from_secs(24 * 60 * 60);

impl Context {
    /// The purchases that a line lists.
    pub(crate) async fn offers(&self, line: Key) -> Result<Vec<Offer>, Problem> {
        let view = View::of(self.store.get(&line, Fetch::Record).await?)?;
        Ok(view.line.aged(view.age).offers())
    }

    /// Starts an abandoned purchase's time anew, for a try that could not take its assignment.
    pub(crate) async fn note_try(&self, line: Key, offer: &Offer, window: Duration) {
        if offer.idle >= TOUCH_INTERVAL.min(window / 10) {
            _ = self.rewrite(line, Duration::ZERO, Some(offer.purchase)).await;
        }
    }

    /// Keeps a line from expiring while it lists an unresolved purchase. The next sweep makes up for a failure.
    pub(crate) async fn keep_line(&self, line: Key) {
        _ = self.rewrite(line, KEEP_INTERVAL, None).await;
    }

    async fn rewrite(&self, key: Key, if_older: Duration, tried: Option<Key>) -> Result<(), Problem> {
        let view = View::of(self.store.get(&key, Fetch::Record).await?)?;
        if view.version.is_some() && view.age >= if_older {
            let mut line = view.line.aged(view.age);
            tried.into_iter().for_each(|purchase| line.note_try(purchase));
            write(self, key, view.version, line).await?;
        }
        Ok(())
    }
}

/// A line as a writer last read or wrote it.
struct View {
    /// `None` if the store has no such line.
    version: Option<Version>,
    line: Line,
    /// How old it was at `seen_at`.
    age: Duration,
    seen_at: Instant,
}

impl View {
    fn of(entry: Option<Entry>) -> Result<Self, Problem> {
        let line = entry.as_ref().map(|entry| Line::decode(entry.record())).transpose()?.unwrap_or_default();
        let (version, age) = entry.map(|entry| (entry.version(), entry.age())).unzip();
        Ok(Self { version, line, age: age.unwrap_or_default(), seen_at: Instant::now() })
    }
}

async fn write_while_in_use(context: Arc<Context>, key: Key, rules: LineRules, news: Arc<Notify>) {
    let (lines, lease) = (&context.lines, context.settings.lease);
    let mut writer = LineWriter { id: rand::random(), beat: 0, lease, rules };
    // Most lines are absent, and the insert of a first place says so if this one is not.
    let mut view = View::of(None).ok().filter(|_| rules.max_places > 0);
    let (mut worked_at, mut stopping_since) = (Instant::now(), None);
    loop {
        let started = Instant::now();
        match update_line(&context, key, &mut writer, view.take()).await {
            Ok(seen) => (view, worked_at) = (Some(seen), Instant::now()),
            Err(problem) => lines.with_requests(key, |waiting| {
                waiting.values_mut().for_each(|entry| entry.answer(Err(problem.clone())));
                // By now the others take this writer for dead, and look at its purchases' records.
                waiting.retain(|_, entry| {
                    worked_at.elapsed() < lease || !matches!(entry.request().intent, Intent::Leave(_))
                });
            }),
        }
        if context.background.stopping.is_cancelled()
            && stopping_since.get_or_insert(started).elapsed() > lease
        {
            // A response that is never read must not hold up a shutdown.
            lines.with_requests(key, |waiting| waiting.retain(|_, entry| entry.is_asking()));
        }
        if lines.close_if_empty(key) {
            return;
        }
        // A writer that wrote without a break would outrace the others for ever. A lone request makes its own breaks.
        let rest = match (&view, lines.with_requests(key, |waiting| waiting.len())) {
            (None, _) => ANSWER_PAUSE,
            (Some(_), 1) => Duration::ZERO,
            (Some(_), _) => (started.elapsed() * 3).min(ANSWER_PAUSE),
        };
        if !rest.is_zero() {
            sleep(rest).await;
        }
        let has_askers = lines.with_requests(key, |waiting| waiting.values().any(|entry| entry.is_asking()));
        let pause = if has_askers { ANSWER_PAUSE } else { QUESTION_PAUSE }.min(lease / 6);
        _ = timeout(pause.saturating_sub(rest), news.notified()).await;
        view = view.filter(|view| view.seen_at.elapsed() < pause);
    }
}

/// Brings the stored line up to date with this process's requests, and gives them their assignments.
async fn update_line(
    context: &Context,
    key: Key,
    writer: &mut LineWriter,
    mut known: Option<View>,
) -> Result<View, Problem> {
    let (requests, view) = loop {
        let view = match known.take() {
            Some(view) => view,
            None => View::of(context.store.get(&key, Fetch::Record).await?)?,
        };
        let requests: LineRequests = context.lines.with_requests(key, |waiting| {
            waiting.iter().map(|(ticket, entry)| (*ticket, entry.request())).collect()
        });
        writer.beat += 1;
        let Some(line) = view.line.updated(view.age + view.seen_at.elapsed(), *writer, &requests) else {
            break (requests, view);
        };
        match write(context, key, view.version, line).await? {
            Written::Ours(view) => break (requests, view),
            Written::Outraced(theirs) => known = theirs,
        }
    };
    context.lines.with_requests(key, |waiting| {
        for (ticket, request) in requests {
            let Some(entry) = waiting.get_mut(&ticket) else { continue };
            if matches!(request.intent, Intent::Leave(_)) {
                waiting.remove(&ticket);
            } else if let Intent::Ask(beats) = &mut entry.request.intent {
                beats.get_or_insert_with(|| view.line.beats(writer.id));
                view.line
                    .assignment(writer.id, ticket, &entry.request)
                    .inspect(|assignment| entry.answer(Ok(*assignment)));
            }
        }
    });
    Ok(view)
}

enum Written {
    Ours(View),
    /// With what is there, if the store said.
    Outraced(Option<View>),
}

async fn write(context: &Context, key: Key, at: Option<Version>, line: Line) -> Result<Written, Problem> {
    let (store, version, seen_at) = (&context.store, Version::random(), Instant::now());
    // Money may move once a request has its place.
    let write = Write::new(version, line.encode()).with_ttl(Line::ttl(context.settings.record_ttl)).durable();
    let has_landed = match at {
        Some(at) if line.is_empty() => store.remove(&key, at).await?,
        Some(at) => store.swap(&key, at, write).await?,
        None if line.is_empty() => true,
        None => match store.insert(&key, write.likely_new()).await? {
            Some(theirs) => return Ok(Written::Outraced(Some(View::of(Some(theirs))?))),
            None => true,
        },
    };
    let view = View { version: (!line.is_empty()).then_some(version), line, age: Duration::ZERO, seen_at };
    Ok(if has_landed { Written::Ours(view) } else { Written::Outraced(None) })
}
