//! Claims a purchase, or acts on the record that is there until it is this request's turn or it has
//! an answer.

use axum::response::Response;
use tokio::time::Instant;

use super::{found::Found, paid_request::PaidRequest, replay_policy::Admission, wait};
use crate::{
    attempt::{Endpoint, Mode, join, replay, see_out},
    base::{Version, telemetry},
    engine::{Claim, Lease, Problem, Recovered, WriteError, recover},
    fingerprint::Fingerprint,
    record::{Record, Step},
    store::StoreError,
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
    Wait(Record),
    ClaimAgain,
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
            self.signals.set_must_finish(true);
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
            let found = Found::read(self, entry, &fingerprint, is_own_copy)?;
            let charged = found.record.charged();
            match self.act(found, &mut history).await? {
                Next::Done(claimed) => return Ok(claimed),
                Next::ClaimAgain if history.rounds + 1 == MAX_ROUNDS => {
                    return Err(Problem::in_progress(charged));
                }
                Next::ClaimAgain => history.rounds += 1,
                Next::Wait(record) => {
                    let until = *history.gives_up_at.get_or_insert_with(|| Instant::now() + route.wait);
                    let has_stream = || context.streams.find(&self.key, record.fingerprint()).is_some();
                    self.signals.set_must_finish(false);
                    left_by_owner = wait::for_owner(context, self.key, until, charged, has_stream).await?;
                }
            }
        }
    }

    fn new_record(&self, fingerprint: &Fingerprint) -> Result<Record, StoreError> {
        let Endpoint { context, mode, .. } = &**self.endpoint;
        let (namespace, lease) = (context.settings.namespace.clone(), context.settings.lease);
        let mut record =
            Record::claim(fingerprint.clone(), namespace, context.now(), lease, self.endpoint.retention());
        // The plain layer cannot see settle begin, so it assumes that it has.
        if matches!(mode, Mode::Plain) {
            record.pin_payment(self.payment)?;
        }
        Ok(record)
    }

    async fn act(&self, mut found: Found, history: &mut History) -> Result<Next, Problem> {
        if !found.differences.is_empty() {
            return self.conflict(found, history).await;
        }
        if matches!(found.step, Step::Replay | Step::Gone | Step::RunFree | Step::Pause(_)) {
            history.admission.check(self, &found.record).await?;
        }
        if found.step == Step::Replay
            && let Some(response) = self.replay(&mut found).await?
        {
            return Ok(Next::Done(Claimed::Answered(response)));
        }
        match found.step {
            Step::Wait => self.join_or_wait(found.record, history).await,
            Step::RunFree => {
                found.record.start_free_run().map_err(StoreError::from)?;
                let lease = self.take(found.version, found.record).await?;
                Ok(lease.map_or(Next::ClaimAgain, |lease| Next::Done(Claimed::Owed(lease))))
            }
            Step::Pause(left) => Err(Problem::owed(left)),
            // Duplicates share one recovery, so that they do not each present the payment.
            Step::Recover if !history.outraced => {
                // Anybody may have the chain consulted, as a sweeper would: that can free the identifier.
                let admitted = history.admission.check(self, &found.record).await;
                let may_present = admitted.is_ok() && self.endpoint.route.may_present_again(&found.record);
                self.recover(found, history, may_present)
                    .await?
                    .ok_or_else(|| admitted.err().unwrap_or_else(Problem::unresolved))
            }
            Step::Gone | Step::Replay | Step::Hold | Step::Recover => {
                Err(found.record.receipt().cloned().map_or_else(Problem::unresolved, Problem::gone))
            }
        }
    }

    /// Refuses a request for something else than the record is of, unless that proves never to be paid.
    async fn conflict(&self, mut found: Found, history: &mut History) -> Result<Next, Problem> {
        let same_goods = found.differences.iter().all(|part| matches!(&**part, "amount" | "authorization"));
        let mut problem = Problem::conflict(std::mem::take(&mut found.differences), found.record.charged());
        match found.step {
            Step::Recover if !history.outraced => {
                return self.recover(found, history, false).await?.ok_or(problem);
            }
            Step::Wait if history.outraced && found.record.receipt().is_none() => {
                return Ok(Next::Wait(found.record));
            }
            _ => {}
        }
        if let Some(receipt) = found.record.receipt().filter(|_| same_goods)
            && history.admission.check(self, &found.record).await.is_ok()
        {
            problem.receipt = Some(receipt.clone());
        }
        Err(problem)
    }

    /// `None` if the response turns out to be gone, and then `found` says what to do about that.
    async fn replay(&self, found: &mut Found) -> Result<Option<Response>, Problem> {
        let Endpoint { context, route, .. } = &**self.endpoint;
        let Some(saved) = found.saved.take() else { return Ok(None) };
        let Some(response) = replay(context, saved, &found.record, &self.head.headers).await? else {
            found.step = found.record.step(found.age, None, &route.retry);
            return Ok(None);
        };
        telemetry::outcome("replayed");
        if !found.record.awaits_showing() {
            return Ok(Some(response));
        }
        let lease = Lease::for_replay(context, self.key, found.version, found.record.clone(), route.deadline);
        Ok(Some(see_out(self.endpoint, lease.await, response, self.signals)))
    }

    async fn join_or_wait(&self, record: Record, history: &mut History) -> Result<Next, Problem> {
        let find = || self.endpoint.context.streams.find(&self.key, record.fingerprint());
        let Some(paid) = find().map(|live| live.record.clone()) else { return Ok(Next::Wait(record)) };
        history.admission.check(self, &paid).await?;
        // That may have taken a while.
        let Some(live) = find() else { return Ok(Next::Wait(record)) };
        telemetry::outcome("replayed");
        Ok(Next::Done(Claimed::Answered(join(&live, &self.head.headers, self.signals)?)))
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

    /// `None` if the purchase stays unresolved.
    async fn recover(
        &self,
        found: Found,
        history: &mut History,
        may_present: bool,
    ) -> Result<Option<Next>, Problem> {
        let Mode::Guarded(protection) = &self.endpoint.mode else { return Ok(None) };
        let Some(lease) = self.take(found.version, found.record).await? else {
            history.outraced = true;
            return Ok(Some(Next::ClaimAgain));
        };
        let presenter = may_present.then_some(&self.identifier);
        match recover(&protection.guard, lease, found.stored, presenter).await? {
            Recovered::Paid => {}
            Recovered::Released => history.admission = Admission::default(),
            Recovered::StillOpen => return Ok(None),
        }
        Ok(Some(Next::ClaimAgain))
    }
}
