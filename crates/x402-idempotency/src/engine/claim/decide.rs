//! Claims a purchase, or acts on the record that is there until it is this request's turn or it has
//! an answer.

use tokio::time::Instant;

use super::{
    found::Found,
    paid_request::{FoundBy, PaidRequest},
    retry::{Decision, Next, Retrying},
    wait,
};
use crate::{
    base::Version,
    engine::{
        attempt::{PaywallRun, free_run, guarded, plain, report_unguarded, run_for_stranger, unguarded},
        binding::bound_to,
        endpoint::Endpoint,
        lease::{Claim, Lease},
        paywall::{Answer, Outcome, Source},
    },
    purchase::{Charged, Fingerprint, Kind, Problem, Record},
    store::{Entry, Fetch, StoreError},
};

/// How often a request decides again, waits aside, before it tells the buyer to come back.
const MAX_ROUNDS: usize = 8;

impl<'a> PaidRequest<'a> {
    pub(crate) async fn claim(mut self) -> Result<Decision, Problem> {
        let Endpoint { context, route, .. } = &**self.incoming.endpoint;
        let fingerprint = self.subject.fingerprint();
        let (mut retry, mut rounds, mut gives_up_at, mut left_by_owner) =
            (Retrying::default(), 0, None, None);
        loop {
            // From here on a write may land, and a hang-up must not leave it behind.
            self.incoming.signals.set_must_finish(true);
            let is_own_copy = left_by_owner.is_none();
            let entry = match left_by_owner.take() {
                Some(entry) => entry,
                None => match self.insert_or_get(&fingerprint).await? {
                    Some(Claim::Won(lease)) => return self.start(lease).await,
                    Some(Claim::Found(entry)) => entry,
                    None => return Ok(Decision::Nothing),
                },
            };
            if rounds == 0 && gives_up_at.is_none() {
                self.found_by = self.found_by_in_retry().await?;
            }
            let mut found = Found::read(&self, entry, is_own_copy)?;
            let charged = found.charged();
            match retry.act(&self, &mut found).await.map_err(|problem| self.explain(problem))? {
                Next::Decided(decision) => return Ok(decision),
                Next::ClaimAgain if rounds + 1 == MAX_ROUNDS => return Err(Problem::in_progress(charged)),
                Next::ClaimAgain => rounds += 1,
                Next::Wait(awaited) => {
                    // A waiter holds no response.
                    let record = found.into_record();
                    let until = *gives_up_at.get_or_insert_with(|| Instant::now() + route.wait);
                    // Nothing can be proven of a purchase until its payment is pinned.
                    let has_stream =
                        || retry.live_response(&self, &record, record.payment().is_none()).is_some();
                    self.incoming.signals.set_must_finish(false);
                    let waited = wait::until_over(
                        context,
                        self.key,
                        awaited,
                        until,
                        charged,
                        self.payment().payer.as_deref(),
                        has_stream,
                    )
                    .await;
                    left_by_owner = waited.map_err(|problem| self.explain(problem))?;
                }
            }
        }
    }

    /// Does what was decided. `run` is the request's run through the paywall, if that has begun.
    pub(crate) async fn serve(&self, decision: Decision, run: Option<PaywallRun>) -> Answer {
        let Self { incoming, key, .. } = *self;
        let run = run.filter(|_| matches!(decision, Decision::Buy(_)));
        match (decision, &incoming.endpoint.guard) {
            (Decision::Buy(lease), Some(guard)) => {
                let run = run.unwrap_or_else(|| PaywallRun::new(incoming, guard, incoming.request_for(key)));
                guarded(self.attempt(lease), run, matches!(self.found_by, FoundBy::Authorization)).await
            }
            (Decision::Buy(lease), None) => {
                plain(self.attempt(lease), &**incoming.paywall, incoming.request_for(key)).await
            }
            (Decision::Replay(response), _) => Ok(Source::Replayed.of(response)),
            (Decision::RunFree { lease, is_same_caller }, _) => {
                free_run(self.attempt(lease), incoming, is_same_caller).await
            }
            (Decision::RunOnce(record), _) => run_for_stranger(incoming, key, &record).await,
            (Decision::Nothing, _) => Err(Problem::in_progress(Charged::Unknown)),
        }
    }

    /// For a response whose receipt did not come from the guard, so that nothing was claimed for it.
    pub(crate) async fn record_unguarded(&self, outcome: Outcome) -> Answer {
        self.incoming.signals.set_must_finish(true);
        let (Endpoint { context, route, .. }, fingerprint) =
            (&**self.incoming.endpoint, self.subject.fingerprint());
        let is_paid = outcome.receipt().is_some_and(|receipt| receipt.is_success());
        let is_of_another =
            |entry: &Entry| Record::decode(entry.record()).is_ok_and(|it| !self.has_payment_of(&it));
        let lease = match self.insert_or_get(&fingerprint).await {
            Ok(Some(Claim::Won(lease))) => lease,
            // A second charge. An owner whose writes all fail books its sale as an orphan.
            Ok(Some(Claim::Found(entry))) if is_paid && is_of_another(&entry) => {
                let (never_stored, record) =
                    (Version::from_bytes(rand::random()), self.new_record(&fingerprint)?);
                Lease::untaken(context, self.key, never_stored, record, route.deadline)
            }
            _ => {
                report_unguarded();
                return if is_paid { outcome.pass(Charged::Settled) } else { Err(Problem::unresolved()) };
            }
        };
        unguarded(self.attempt(lease), outcome).await
    }

    /// For a refusal by a record that was in the way.
    fn explain(&self, problem: Problem) -> Problem {
        Problem {
            is_resent: matches!(self.found_by, FoundBy::Authorization | FoundBy::UsedAuthorization { .. }),
            ..problem
        }
    }

    async fn insert_or_get(&self, fingerprint: &Fingerprint) -> Result<Option<Claim>, Problem> {
        let Endpoint { context, route, .. } = &**self.incoming.endpoint;
        let _room = context.limits.room_to_fetch(context.store.timeout).await?;
        Ok(match self.may_buy() {
            true => {
                // A retry signs anew, so it comes by another authorization.
                let (record, is_likely_new) =
                    (self.new_record(fingerprint)?, matches!(self.found_by, FoundBy::Authorization));
                Some(Lease::claim(context, self.key, record, route.deadline, is_likely_new).await?)
            }
            false => context.store.get(&self.key, Fetch::WithResponse).await?.map(Claim::Found),
        })
    }

    async fn start(&self, lease: Lease) -> Result<Decision, Problem> {
        if self.incoming.endpoint.context.limits.may_start_attempt() {
            return Ok(Decision::Buy(lease));
        }
        lease.release_unpaid().await.and(Err(Problem::too_many_attempts(Charged::None)))
    }

    fn new_record(&self, fingerprint: &Fingerprint) -> Result<Record, StoreError> {
        let Endpoint { context, guard, .. } = &**self.incoming.endpoint;
        let (namespace, lease) = (context.settings.namespace.clone(), context.settings.lease);
        let mut record = Record::claim(
            if self.identifier().is_some() { Kind::Identified } else { Kind::Unidentified },
            fingerprint.clone(),
            self.caller.credentials(),
            namespace,
            context.now(),
            lease,
            self.incoming.endpoint.retention(),
        );
        if let Some(origin) = self.incoming.origin() {
            record.open_books(origin);
        }
        // The plain layer cannot see settle begin, so it assumes that it has.
        if guard.is_none() {
            record.pin_payment(self.payment())?;
        }
        Ok(record)
    }

    /// An `Idempotency-Key` is no secret, and an authorization that was used before may be public.
    async fn found_by_in_retry(&self) -> Result<FoundBy<'a>, Problem> {
        let FoundBy::Key(spend) = self.found_by else { return Ok(self.found_by) };
        match bound_to(&self.incoming.endpoint.context, spend).await? {
            None => Ok(self.found_by),
            Some(purchase) if purchase == self.key => Ok(FoundBy::Authorization),
            Some(_) => Err(Problem::authorization_reused(Charged::Unknown)),
        }
    }
}
