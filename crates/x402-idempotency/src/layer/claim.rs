//! Claims a purchase, or acts on the record that is there until it is this request's turn or it has
//! an answer.

use std::panic::AssertUnwindSafe;

use axum::{extract::Request, response::Response};
use futures_util::FutureExt;
use tokio::time::{Instant, timeout};

use super::{
    found::Found,
    paid_request::{PaidRequest, Role},
    retry::{Next, Retrying},
    wait,
};
use crate::{
    attempt::{Endpoint, Mode, Protection, free_run, report_unguarded, run_for_stranger, unguarded},
    base::Version,
    engine::{Claim, Lease, Problem, bound_to},
    fingerprint::Fingerprint,
    protocol::{ReceiptHeader, Term},
    record::{Charged, Record},
    store::{Entry, Fetch, StoreError},
};

/// How often a request decides again, waits aside, before it tells the buyer to come back.
const MAX_ROUNDS: usize = 8;

pub(super) enum Claimed {
    Answered(Response),
    /// Nothing was charged before, and this request's payment may be.
    First(Lease),
    /// The purchase is paid, and this request runs the handler for free.
    Owed {
        lease: Lease,
        is_same_caller: bool,
    },
    /// The same for a stranger, who gets no lease.
    Once(Box<Record>),
    /// The request may not make the purchase, and there is nothing of it to be had.
    Nothing,
}

impl<'a> PaidRequest<'a> {
    pub(super) async fn claim(mut self) -> Result<Claimed, Problem> {
        let Endpoint { context, route, .. } = &**self.endpoint;
        let fingerprint = self.subject.fingerprint();
        let (mut retry, mut rounds, mut gives_up_at, mut left_by_owner) =
            (Retrying::default(), 0, None, None);
        loop {
            // From here on a write may land, and a hang-up must not leave it behind.
            self.signals.set_must_finish(true);
            let is_own_copy = left_by_owner.is_none();
            let entry = match left_by_owner.take() {
                Some(entry) => entry,
                None => match self.insert_or_get(&fingerprint).await? {
                    Some(Claim::Won(lease)) => return self.start(lease).await,
                    Some(Claim::Found(entry)) => entry,
                    None => return Ok(Claimed::Nothing),
                },
            };
            if rounds == 0 && gives_up_at.is_none() {
                self.role = self.role_in_retry().await?;
            }
            let mut found = Found::read(&self, entry, is_own_copy)?;
            let charged = found.charged();
            match retry.act(&self, &mut found).await.map_err(|problem| self.explain(problem))? {
                Next::Answer(response) => return Ok(Claimed::Answered(response)),
                Next::RunFree { lease, is_same_caller } => {
                    return Ok(Claimed::Owed { lease, is_same_caller });
                }
                Next::RunOnce => return Ok(Claimed::Once(found.record.into())),
                Next::PassOver => return Ok(Claimed::Nothing),
                Next::ClaimAgain if rounds + 1 == MAX_ROUNDS => return Err(Problem::in_progress(charged)),
                Next::ClaimAgain => rounds += 1,
                Next::Wait(awaited) => {
                    // A waiter holds no response.
                    let record = found.into_record();
                    let until = *gives_up_at.get_or_insert_with(|| Instant::now() + route.wait);
                    // Nothing can be proven of a purchase until its payment is pinned.
                    let has_stream =
                        || retry.live_response(&self, &record, record.payment().is_none()).is_some();
                    self.signals.set_must_finish(false);
                    let payer = self.payment().term(Term::Payer);
                    let waited = wait::until_over(
                        context,
                        self.key,
                        awaited,
                        until,
                        charged,
                        payer.as_deref(),
                        has_stream,
                    )
                    .await;
                    left_by_owner = waited.map_err(|problem| self.explain(problem))?;
                }
            }
        }
    }

    /// Answers from a purchase that an earlier request has paid for. `for_handler` makes the request for a free run.
    pub(super) async fn serve(
        &self,
        protection: &Protection,
        claimed: Claimed,
        for_handler: impl FnOnce() -> Request,
    ) -> Result<Response, Problem> {
        match claimed {
            Claimed::Answered(response) => Ok(response),
            Claimed::Owed { lease, is_same_caller } => {
                free_run(self.attempt(lease), protection, for_handler(), is_same_caller).await
            }
            Claimed::Once(record) => {
                self.signals.set_must_finish(false);
                let running = run_for_stranger(
                    self.endpoint,
                    protection,
                    (self.key, &record),
                    self.signals,
                    for_handler(),
                );
                let ended =
                    timeout(self.endpoint.route.deadline, AssertUnwindSafe(running).catch_unwind()).await;
                ended.ok().and_then(Result::ok).unwrap_or_else(|| Err(Problem::in_progress(Charged::Settled)))
            }
            Claimed::First(_) | Claimed::Nothing => Err(Problem::in_progress(Charged::Unknown)),
        }
    }

    /// For a response whose receipt did not come from the guard, so that nothing was claimed for it.
    pub(super) async fn record_unguarded(&self, response: Response) -> Result<Response, Problem> {
        self.signals.set_must_finish(true);
        let (Endpoint { context, route, .. }, fingerprint) = (&**self.endpoint, self.subject.fingerprint());
        let is_paid = ReceiptHeader::find(response.headers()).is_some_and(|receipt| receipt.is_success());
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
                return if is_paid { Ok(response) } else { Err(Problem::unresolved()) };
            }
        };
        unguarded(self.attempt(lease), response).await
    }

    /// For a refusal by a record that was in the way.
    fn explain(&self, problem: Problem) -> Problem {
        Problem { is_resent: matches!(self.role, Role::Unnamed | Role::Resent { .. }), ..problem }
    }

    async fn insert_or_get(&self, fingerprint: &Fingerprint) -> Result<Option<Claim>, Problem> {
        let Endpoint { context, route, .. } = &**self.endpoint;
        let _room = context.limits.room_to_fetch(context.store.timeout).await?;
        Ok(match self.may_buy() {
            true => {
                Some(Lease::claim(context, self.key, self.new_record(fingerprint)?, route.deadline).await?)
            }
            false => context.store.get(&self.key, Fetch::WithResponse).await?.map(Claim::Found),
        })
    }

    async fn start(&self, lease: Lease) -> Result<Claimed, Problem> {
        if self.endpoint.context.limits.may_start_attempt() {
            return Ok(Claimed::First(lease));
        }
        lease.release_unpaid().await.and(Err(Problem::too_many_attempts(Charged::None)))
    }

    fn new_record(&self, fingerprint: &Fingerprint) -> Result<Record, StoreError> {
        let Endpoint { context, route, mode, .. } = &**self.endpoint;
        let (namespace, lease) = (context.settings.namespace.clone(), context.settings.lease);
        let mut record = Record::claim(
            fingerprint.clone(),
            self.caller.credentials(),
            namespace,
            context.now(),
            lease,
            self.endpoint.retention(),
        );
        if self.identifier().is_none() {
            record.mark_unnamed();
        }
        if context.settings.ledger.is_some() {
            record.open_books(route.origin(self.head(), self.subject.content.call.as_ref()));
        }
        // The plain layer cannot see settle begin, so it assumes that it has.
        if matches!(mode, Mode::Plain) {
            record.pin_payment(self.payment())?;
        }
        Ok(record)
    }

    /// An `Idempotency-Key` is no secret, and an authorization that was used before may be public.
    async fn role_in_retry(&self) -> Result<Role<'a>, Problem> {
        let Role::Keyed(spend) = self.role else { return Ok(self.role) };
        match bound_to(&self.endpoint.context, spend).await? {
            None => Ok(self.role),
            Some(purchase) if purchase == self.key => Ok(Role::Unnamed),
            Some(_) => Err(Problem::authorization_reused(Charged::Unknown)),
        }
    }
}
