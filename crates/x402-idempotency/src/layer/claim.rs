//! Claims a purchase, or acts on the record that is there until it is this request's turn or it has
//! an answer.

use axum::response::Response;
use bytes::Bytes;
use tokio::time::Instant;

use super::{future::MustFinish, replay_policy::Admission, wait};
use crate::{
    attempt::{Endpoint, replay},
    base::{Key, body},
    engine::{Charged, Claim, Lease, Problem, Recovered, WriteError, recover},
    fingerprint::{Fingerprint, Subject},
    record::{Record, Retention, SavedResponse, Source, State, Step},
    store::Entry,
};

/// How often a request decides again, waits aside, before it tells the buyer to come back.
const MAX_ROUNDS: usize = 8;

pub(super) struct PaidRequest<'a> {
    pub(super) endpoint: &'a Endpoint,
    pub(super) key: Key,
    pub(super) subject: Subject<'a>,
    pub(super) must_finish: &'a MustFinish,
}

pub(super) enum Claimed {
    Answered(Response),
    /// Nothing was charged before, and this request's payment may be.
    First(Lease),
    /// The purchase is paid, and this request runs the handler for free.
    Owed(Lease),
}

enum Next {
    /// Run the handler for free.
    Run(Lease),
    /// Decide again: on the entry that a watch saw, or else on a new claim.
    Decide(Option<Entry>),
}

/// What one request has done so far about a record that it found.
#[derive(Default)]
struct History {
    admission: Admission,
    rounds: usize,
    gives_up_at: Option<Instant>,
    /// Whether another request took the recovery that this one wanted.
    outraced: bool,
}

impl PaidRequest<'_> {
    pub(super) async fn turn(&self) -> Result<Claimed, Problem> {
        let Endpoint { context, route, .. } = self.endpoint;
        let mut fingerprint = self.subject.fingerprint();
        let mut history = History::default();
        let mut watched: Option<Entry> = None;
        loop {
            // From here on a write may land, and a hang-up must not leave it behind.
            self.must_finish.set(true);
            let is_own_copy = watched.is_none();
            let entry = match watched.take().or_else(|| context.store.peek(&self.key)) {
                Some(entry) => entry,
                None => {
                    let claim = self.claim(fingerprint);
                    match Lease::claim(context, self.key, &claim, route.deadline).await? {
                        Claim::Won(won) => return Ok(Claimed::First(won.hold(claim))),
                        Claim::Found(entry) => {
                            fingerprint = claim.fingerprint;
                            entry
                        }
                    }
                }
            };
            let record = Record::decode(entry.record())?;
            if record.fingerprint != fingerprint {
                let differences = self.subject.differences(&record.fingerprint);
                if !differences.is_empty() {
                    return Err(Problem::conflict(differences, &record));
                }
            }
            let saved = saved_response(&record, &entry)?;
            let step = record.step(entry.age(), saved.as_ref().map(|saved| saved.status), route.retry);
            // The usual retry, answered without the boxes of the other steps.
            if let (Step::Replay, Some(mut saved)) = (step, saved) {
                if is_own_copy {
                    self.count(&mut saved.body.data, &record)?;
                }
                if Admission::is_needed(route) {
                    Box::pin(history.admission.check(self, &record)).await?;
                }
                return Ok(Claimed::Answered(replay(saved, record.paid())));
            }
            // Kept until this step ends, so that its share of the budget is. A waiter drops its copy.
            let mut held = entry.response().filter(|_| is_own_copy && step != Step::Wait).cloned();
            held.iter_mut().try_for_each(|response| self.count(response, &record))?;
            match Box::pin(self.act(step, &mut history, entry, record)).await? {
                Next::Run(lease) => return Ok(Claimed::Owed(lease)),
                Next::Decide(entry) => watched = entry,
            }
        }
    }

    async fn act(
        &self,
        step: Step,
        history: &mut History,
        entry: Entry,
        record: Record,
    ) -> Result<Next, Problem> {
        let charged = Charged::from(&record);
        if matches!(step, Step::Gone | Step::RunFree) {
            history.admission.check(self, &record).await?;
        }
        match (step, record.paid()) {
            (Step::Wait, _) => {
                // A staged response came with the entry, and each waiter would hold a copy.
                drop((entry, record));
                return self.wait(history, charged).await.map(Next::Decide);
            }
            (Step::RunFree, _) => {
                if let Some(lease) = self.take(&entry, record, Record::start_free_run).await? {
                    return Ok(Next::Run(lease));
                }
            }
            // Duplicates share one recovery, so that they do not each present the payment.
            (Step::Recover, _) if !history.outraced => self.recover(history, entry, record).await?,
            (Step::Gone | Step::Replay, Some(paid)) => return Err(Problem::gone(paid.receipt.clone())),
            (Step::Hold | Step::Recover | Step::Gone | Step::Replay, _) => return Err(Problem::unresolved()),
        }
        history.rounds += 1;
        if history.rounds == MAX_ROUNDS { Err(Problem::in_progress(charged)) } else { Ok(Next::Decide(None)) }
    }

    /// Each retry holds a copy of the response, while it is admitted and then while it is read.
    fn count(&self, response: &mut Bytes, record: &Record) -> Result<(), Problem> {
        let has_room = body::count_while_held(response, &self.endpoint.context.replay_bytes);
        if has_room { Ok(()) } else { Err(Problem::overloaded().charged(record.into())) }
    }

    fn claim(&self, fingerprint: Fingerprint) -> Record {
        let Endpoint { context, route, protection, .. } = self.endpoint;
        let record_ttl = context.settings.record_ttl;
        let mut record = Record {
            fingerprint,
            namespace: context.settings.namespace.clone(),
            claimed_at: context.now(),
            lease: Some(context.settings.lease),
            retention: Retention { record: record_ttl, response: route.response_ttl.min(record_ttl) },
            payer: None,
            settled_first: false,
            proof_terms: None,
            state: State::Running,
        };
        // The plain layer cannot see settle begin, so it assumes that it has.
        if protection.is_none() {
            record.pin(Source::Payment(self.subject.payment.to_pin()));
        }
        record
    }

    /// The entry that the owner left, if it left one.
    async fn wait(&self, history: &mut History, charged: Charged) -> Result<Option<Entry>, Problem> {
        let until = *history.gives_up_at.get_or_insert_with(|| Instant::now() + self.endpoint.route.wait);
        self.must_finish.set(false);
        wait::for_owner(&self.endpoint.context, self.key, until, charged).await
    }

    /// `None` if somebody else wrote the record first.
    async fn take(
        &self,
        entry: &Entry,
        mut record: Record,
        change: fn(&mut Record),
    ) -> Result<Option<Lease>, Problem> {
        let charged = Charged::from(&record);
        change(&mut record);
        match Lease::take(
            &self.endpoint.context,
            self.key,
            entry.version(),
            record,
            self.endpoint.route.deadline,
        )
        .await
        {
            Ok(lease) => Ok(Some(lease)),
            Err(WriteError::Lost) => Ok(None),
            Err(WriteError::Store(error)) => Err(Problem::from(error).charged(charged)),
        }
    }

    /// Returns once the record is worth reading again.
    async fn recover(&self, history: &mut History, entry: Entry, record: Record) -> Result<(), Problem> {
        let Some(protection) = &self.endpoint.protection else { return Err(Problem::unresolved()) };
        // Anybody may have the chain consulted, as a sweeper would: that can free the identifier.
        let admitted = history.admission.check(self, &record).await;
        let Some(lease) = self.take(&entry, record, |_| {}).await? else {
            history.outraced = true;
            return Ok(());
        };
        let presenter = admitted.is_ok().then_some(self.subject.identifier);
        match recover(&protection.guard, lease, entry.response().cloned(), presenter).await? {
            Recovered::Paid => Ok(()),
            Recovered::Released => {
                history.admission = Admission::default();
                Ok(())
            }
            Recovered::StillOpen => Err(admitted.err().unwrap_or_else(Problem::unresolved)),
        }
    }
}

/// A staged response stays shut until its payment is proven.
fn saved_response(record: &Record, entry: &Entry) -> Result<Option<SavedResponse>, Problem> {
    let shown = entry.response().filter(|_| matches!(record.state, State::Paid(_) | State::Unproven(_)));
    shown.map(SavedResponse::decode).transpose().map_err(|cause| Problem::from(cause).charged(record.into()))
}
