//! Claims a purchase, or acts on the record that is there until it is this request's turn or it has
//! an answer.

use axum::response::Response;
use bytes::Bytes;
use tokio::time::Instant;

use super::{paid_request::PaidRequest, replay_policy::Admission, wait};
use crate::{
    attempt::{Endpoint, Mode, replay},
    base::{Version, body},
    engine::{Claim, Lease, Problem, Recovered, Settings, WriteError, recover},
    fingerprint::Fingerprint,
    record::{Charged, Record, Retention, SavedResponse, Step},
    store::{Entry, StoreError},
};

/// How often a request decides again, waits aside, before it tells the buyer to come back.
const MAX_ROUNDS: usize = 8;

pub(super) enum Claimed {
    Answered(Response),
    /// Nothing was charged before, and this request's payment may be.
    First(Lease),
    /// The purchase is paid, and this request runs the handler for free.
    Owed(Lease),
}

enum Next {
    Done(Claimed),
    Wait(Charged),
    ClaimAgain,
}

/// A record that was in a request's way.
struct InTheWay {
    record: Record,
    version: Version,
    step: Step,
    /// The response beside the record, as it is stored and, if it may be shown, decoded.
    stored: Option<Bytes>,
    saved: Option<SavedResponse>,
    /// The copy that counts against the budget. It must not go back to the store, which may keep it.
    _counted: Option<Bytes>,
}

/// What one request has done so far about the records that it found.
#[derive(Default)]
struct History {
    admission: Admission,
    rounds: usize,
    gives_up_at: Option<Instant>,
    /// Whether another request took the recovery that this one wanted.
    outraced: bool,
}

impl PaidRequest<'_> {
    pub(super) async fn claim(&self) -> Result<Claimed, Problem> {
        let Endpoint { context, route, .. } = &**self.endpoint;
        let fingerprint = self.subject().fingerprint();
        let (mut history, mut left_by_owner) = (History::default(), None);
        loop {
            // From here on a write may land, and a hang-up must not leave it behind.
            self.must_finish.set(true);
            let is_own_copy = left_by_owner.is_none();
            let entry = match left_by_owner.take() {
                Some(entry) => entry,
                None => {
                    let _room = context.limits.room_to_fetch(context.store.timeout).await?;
                    match Lease::claim(context, self.key, self.new_record(&fingerprint)?, route.deadline)
                        .await?
                    {
                        Claim::Won(lease) => return Ok(Claimed::First(lease)),
                        Claim::Found(entry) => entry,
                    }
                }
            };
            let found = self.read(entry, &fingerprint, is_own_copy)?;
            match self.act(found, &mut history).await? {
                Next::Done(claimed) => return Ok(claimed),
                Next::ClaimAgain => {}
                Next::Wait(charged) => {
                    let until = *history.gives_up_at.get_or_insert_with(|| Instant::now() + route.wait);
                    self.must_finish.set(false);
                    left_by_owner = wait::for_owner(context, self.key, until, charged).await?;
                }
            }
        }
    }

    fn new_record(&self, fingerprint: &Fingerprint) -> Result<Record, StoreError> {
        let Endpoint { context, route, mode, .. } = &**self.endpoint;
        let Settings { namespace, lease, record_ttl, .. } = &context.settings;
        let retention = Retention { record: *record_ttl, response: route.response_ttl.min(*record_ttl) };
        let mut record =
            Record::claim(fingerprint.clone(), namespace.clone(), context.now(), *lease, retention);
        // The plain layer cannot see settle begin, so it assumes that it has.
        if matches!(mode, Mode::Plain) {
            record.pin_payment(self.payment)?;
        }
        Ok(record)
    }

    /// Waiters share one copy of a response. A request's own copy counts against the budget for as
    /// long as it is held.
    fn read(&self, entry: Entry, fingerprint: &Fingerprint, is_own_copy: bool) -> Result<InTheWay, Problem> {
        let Endpoint { context, route, .. } = &**self.endpoint;
        let record = Record::decode(entry.record())?;
        if record.fingerprint() != fingerprint {
            let differences = self.subject().differences(record.fingerprint());
            if !differences.is_empty() {
                return Err(Problem::conflict(differences, record.charged()));
            }
        }
        let stored = entry.response().filter(|_| !record.has_owner(entry.age())).cloned();
        let mut counted = stored.clone();
        if is_own_copy
            && !counted.iter_mut().all(|it| body::count_while_held(it, &context.limits.replay_bytes))
        {
            return Err(Problem::overloaded().charged(record.charged()));
        }
        let saved =
            counted.as_ref().filter(|_| record.shows_response()).map(SavedResponse::decode).transpose();
        let saved = saved.map_err(|cause| Problem::from(cause).charged(record.charged()))?;
        let step = record.step(entry.age(), saved.as_ref().map(|saved| saved.status), route.retry);
        Ok(InTheWay { record, version: entry.version(), step, stored, saved, _counted: counted })
    }

    async fn act(&self, mut found: InTheWay, history: &mut History) -> Result<Next, Problem> {
        let charged = found.record.charged();
        if matches!(found.step, Step::Replay | Step::Gone | Step::RunFree) {
            history.admission.check(self, &found.record).await?;
        }
        match (found.step, found.saved.take()) {
            (Step::Wait, _) => return Ok(Next::Wait(charged)),
            (Step::Replay, Some(saved)) => {
                return Ok(Next::Done(Claimed::Answered(replay(saved, &found.record))));
            }
            (Step::RunFree, _) => {
                found.record.start_free_run().map_err(StoreError::from)?;
                if let Some(lease) = self.take(found.version, found.record).await? {
                    return Ok(Next::Done(Claimed::Owed(lease)));
                }
            }
            // Duplicates share one recovery, so that they do not each present the payment.
            (Step::Recover, _) if !history.outraced => self.recover(found, history).await?,
            (Step::Gone | Step::Replay | Step::Hold | Step::Recover, _) => {
                return Err(found.record.receipt().cloned().map_or_else(Problem::unresolved, Problem::gone));
            }
        }
        history.rounds += 1;
        if history.rounds == MAX_ROUNDS { Err(Problem::in_progress(charged)) } else { Ok(Next::ClaimAgain) }
    }

    /// `None` if somebody else wrote the record first.
    async fn take(&self, version: Version, record: Record) -> Result<Option<Lease>, Problem> {
        let (Endpoint { context, route, .. }, charged) = (&**self.endpoint, record.charged());
        if !context.limits.may_start_attempt() {
            return Err(Problem::too_many_attempts(charged));
        }
        match Lease::take(context, self.key, version, record, route.deadline).await {
            Ok(lease) => Ok(Some(lease)),
            Err(WriteError::Lost) => Ok(None),
            Err(WriteError::Store(error)) => Err(Problem::from(error).charged(charged)),
        }
    }

    /// Returns once the record is worth reading again.
    async fn recover(&self, found: InTheWay, history: &mut History) -> Result<(), Problem> {
        let Mode::Guarded(protection) = &self.endpoint.mode else { return Err(Problem::unresolved()) };
        // Anybody may have the chain consulted, as a sweeper would: that can free the identifier.
        let admitted = history.admission.check(self, &found.record).await;
        let may_present = admitted.is_ok() && self.endpoint.route.may_present_again(&found.record);
        let Some(lease) = self.take(found.version, found.record).await? else {
            history.outraced = true;
            return Ok(());
        };
        let presenter = may_present.then_some(&self.identifier);
        match recover(&protection.guard, lease, found.stored, presenter).await? {
            Recovered::Paid => {}
            Recovered::Released => history.admission = Admission::default(),
            Recovered::StillOpen => return Err(admitted.err().unwrap_or_else(Problem::unresolved)),
        }
        Ok(())
    }
}
