//! What a request does about a record that is in its way.

use std::{sync::Arc, time::Duration};

use axum::response::Response;

use super::{
    admission::{Admission, is_unspent},
    differences::Differences,
    found::Found,
    paid_request::{FoundBy, PaidRequest},
    wait::Awaited,
};
use crate::{
    base::telemetry,
    engine::{
        binding::SoleBindings,
        context::LiveResponse,
        deliver::{join, replay, watch_delivery},
        endpoint::Endpoint,
        incoming::Incoming,
        lease::{Lease, WriteError},
        recovery::{Recovered, recover},
    },
    purchase::{Asker, Differs, Problem, Record, Retry, SavedResponse, Step},
    store::StoreError,
};

/// What a request gets of its purchase.
pub(crate) enum Decision {
    Replay(Response),
    /// Nothing was charged before, and this request's payment may be.
    Buy(Lease),
    /// The purchase is paid, and this request runs the handler for free.
    RunFree {
        lease: Lease,
        is_same_caller: bool,
    },
    /// The same for a stranger, who gets no lease.
    RunOnce(Box<Record>),
    /// The request may not make the purchase, and there is nothing of it to be had.
    Nothing,
}

pub(super) enum Next {
    Decided(Decision),
    Wait(Awaited),
    ClaimAgain,
}

/// What one request has done so far about the records that it found.
#[derive(Default)]
pub(super) struct Retrying {
    admission: Admission,
    /// Whether another request took the recovery that this one wanted.
    outraced: bool,
}

impl Retrying {
    pub(super) async fn act(
        &mut self,
        request: &PaidRequest<'_>,
        found: &mut Found,
    ) -> Result<Next, Problem> {
        let Retry { asker, differs, is_same_caller, .. } = found.retry(request, &self.admission);
        if asker == Asker::GuessableName && differs <= Differs::Terms && found.record.payment().is_some() {
            self.admission.prove(request, &found.record).await?;
        }
        let mut step = found.step(request, &self.admission);
        if matches!(
            step,
            Step::Replay | Step::RunFree | Step::RunOnce | Step::Pause(_) | Step::Gone | Step::TurnAway
        ) {
            self.admission.check(request, &found.record).await?;
        }
        if step == Step::Replay {
            match stored_response(request, found).await? {
                Some(response) => return send(request, found, response).await,
                None => step = found.step(request, &self.admission),
            }
        }
        let receipt = found.record.receipt().cloned();
        match step {
            Step::Wait => self.join_or_wait(request, &found.record).await,
            Step::AwaitDelivery => Ok(Next::Wait(Awaited::Delivery)),
            Step::RunOnce => use_up_the_one_answer(request, found).await,
            Step::RunFree => {
                found.record.start_free_run().map_err(StoreError::from)?;
                bind(request, &found.record).await?;
                let taken = take(request, found, true).await?;
                Ok(taken.map_or(Next::ClaimAgain, |lease| {
                    Next::Decided(Decision::RunFree { lease, is_same_caller })
                }))
            }
            Step::Pause(left) => Err(Problem::owed(left)),
            Step::Recover { may_present } => self.recover(request, found, may_present).await,
            // The winner of that recovery may yet end the conflict.
            Step::Conflict { .. }
                if self.outraced && receipt.is_none() && found.record.has_owner(found.age) =>
            {
                Ok(Next::Wait(Awaited::Owner))
            }
            Step::Conflict { shows_receipt } => {
                let is_shown = shows_receipt
                    && receipt.is_some()
                    && self.admission.check(request, &found.record).await.is_ok();
                Err(Problem { receipt: receipt.filter(|_| is_shown), ..self.conflict(request, found) })
            }
            Step::Deny => Err(Problem::unproven_buyer()),
            Step::PassOver => Ok(Next::Decided(Decision::Nothing)),
            Step::TurnAway => Err(receipt.map_or_else(Problem::unresolved, Problem::turned_away)),
            Step::Gone | Step::Replay | Step::Hold => {
                let refusal = if found.record.is_refunded() { Problem::refunded } else { Problem::gone };
                let problem = receipt.map_or_else(Problem::unresolved, refusal);
                let is_guessable =
                    asker == Asker::Stranger && request.identifier().is_some() && step == Step::Gone;
                Err(if is_guessable { problem.for_guessable_identifier() } else { problem })
            }
        }
    }

    /// The response to this purchase that this process is producing, if the request may have it. With `if_proven`
    /// that takes a guessable identifier at its word.
    pub(super) fn live_response(
        &self,
        request: &PaidRequest<'_>,
        record: &Record,
        if_proven: bool,
    ) -> Option<Arc<LiveResponse>> {
        let Endpoint { context, route, .. } = &**request.incoming.endpoint;
        let live = context.streams.find(&request.key, record.fingerprint())?;
        let (differences, head) = (Differences::of(request, record), SavedResponse::decode(&live.head).ok()?);
        let mut retry = request.as_retry(&live.record, &differences, Some(&head), &self.admission);
        match retry.asker {
            Asker::GuessableName if if_proven => retry.asker = Asker::Buyer,
            // If nothing more comes, its reader has left with all of it, and this request is a new sale.
            Asker::HandOver(_) if live.is_open_ended && live.spool.is_all_taken() => return None,
            _ => {}
        }
        (live.record.step(Duration::ZERO, &retry, &route.retry) == Step::Replay).then_some(live)
    }

    fn conflict(&self, request: &PaidRequest<'_>, found: &Found) -> Problem {
        let mut parts = found.differences.parts.clone();
        match (request.found_by, found.differences.weightiest) {
            (FoundBy::Identifier(_) | FoundBy::Key(_), Differs::Payer) => Problem::other_payer(parts),
            (FoundBy::Identifier(_) | FoundBy::Key(_), _) => {
                if parts.is_empty() {
                    let is_same_caller = found.retry(request, &self.admission).is_same_caller;
                    parts.push(if is_same_caller { "vary" } else { "credentials" }.into());
                }
                Problem::conflict(parts, found.charged())
            }
            _ => Problem::authorization_reused(found.charged()),
        }
    }

    async fn join_or_wait(&mut self, request: &PaidRequest<'_>, record: &Record) -> Result<Next, Problem> {
        let Some(paid) = self.live_response(request, record, false).map(|live| live.record.clone()) else {
            return Ok(Next::Wait(Awaited::Owner));
        };
        self.admission.check(request, &paid).await?;
        bind(request, &paid).await?;
        // That may have taken a while.
        let Some(live) = self.live_response(request, record, false) else {
            return Ok(Next::Wait(Awaited::Owner));
        };
        count_replay(request, &paid);
        let Incoming { endpoint, head, signals, .. } = request.incoming;
        Ok(Next::Decided(Decision::Replay(join(&endpoint.context, &live, &head.headers, signals)?)))
    }

    async fn recover(
        &mut self,
        request: &PaidRequest<'_>,
        found: &mut Found,
        may_present: bool,
    ) -> Result<Next, Problem> {
        let Retry { asker, differs, .. } = found.retry(request, &self.admission);
        let mut if_still_open = match (differs, asker) {
            (Differs::Nothing, Asker::GuessableName) => Problem::unproven_buyer(),
            (Differs::Nothing, _) => Problem::unresolved(),
            _ => self.conflict(request, found),
        };
        // Duplicates share one recovery, so that they do not each present the payment.
        let (Some(guard), false) = (&request.incoming.endpoint.guard, self.outraced) else {
            return Err(if_still_open);
        };
        let mut may_present = may_present && request.incoming.endpoint.route.may_present_again(&found.record);
        if differs == Differs::Nothing
            && let Err(denial) = self.admission.check(request, &found.record).await
        {
            (if_still_open, may_present) = (denial, false);
        }
        let was_unspent = may_present && asker == Asker::Stranger && is_unspent(request, &found.record).await;
        let Some(lease) = take(request, found, true).await? else {
            self.outraced = true;
            return Ok(Next::ClaimAgain);
        };
        let recovered = recover(guard, lease, found.stored.take(), may_present, request.identifier()).await;
        match recovered.map_err(|problem| {
            if differs == Differs::Payer { problem.charged(found.charged()) } else { problem }
        })? {
            Recovered::Paid { by_presenting } => self.admission.has_settled = by_presenting && was_unspent,
            Recovered::Released => self.admission = Admission::default(),
            Recovered::StillOpen => return Err(if_still_open),
        }
        Ok(Next::ClaimAgain)
    }
}

/// `None` if the response turns out to be gone, and then `found` has none.
async fn stored_response(request: &PaidRequest<'_>, found: &mut Found) -> Result<Option<Response>, Problem> {
    let Some(saved) = found.saved.take() else { return Ok(None) };
    replay(&request.incoming.endpoint.context, saved, &found.record, &request.head().headers).await
}

/// Sends a stored response, and sees to it that the record learns of a delivery.
async fn send(request: &PaidRequest<'_>, found: &mut Found, response: Response) -> Result<Next, Problem> {
    let PaidRequest { incoming: Incoming { endpoint, signals, .. }, key, caller, .. } = request;
    bind(request, &found.record).await?;
    let was_announced = found.record.is_being_sent(found.age) && !found.record.sends_under_lease();
    let is_watched = found.record.is_owed() || found.record.sends_under_lease();
    if !is_watched {
        count_replay(request, &found.record);
        return Ok(Next::Decided(Decision::Replay(response)));
    }
    found.record.begin_sending(caller.credentials(), endpoint.context.settings.lease);
    let lease = if found.record.sends_under_lease() {
        let Some(lease) = take(request, found, false).await? else { return Ok(Next::ClaimAgain) };
        lease
    } else {
        let lease = Lease::untaken(
            &endpoint.context,
            *key,
            found.version,
            found.record.clone(),
            endpoint.route.deadline,
        );
        // Or another caller could have a free run meanwhile. A store that takes no write gives none either.
        if !was_announced && matches!(lease.renew().await, Err(WriteError::Lost)) {
            return Ok(Next::ClaimAgain);
        }
        lease
    };
    count_replay(request, &found.record);
    Ok(Next::Decided(Decision::Replay(watch_delivery(endpoint, lease.replaying().await, response, signals))))
}

fn count_replay(request: &PaidRequest<'_>, record: &Record) {
    telemetry::outcome("replayed");
    request.incoming.endpoint.context.note_retry(request.key, record);
}

/// A new payment that is served from a purchase becomes that purchase's own, and buys nothing else.
async fn bind(request: &PaidRequest<'_>, record: &Record) -> Result<(), Problem> {
    let (Endpoint { context, route, .. }, Some(spend)) =
        (&**request.incoming.endpoint, request.new_spend(record))
    else {
        return Ok(());
    };
    let bound = SoleBindings::default().bind(context, route.deadline, spend, Some(request.key)).await;
    bound.map_err(|problem| problem.of_purchase(record.charged()))
}

async fn use_up_the_one_answer(request: &PaidRequest<'_>, found: &Found) -> Result<Next, Problem> {
    let (Endpoint { context, route, .. }, mut record) = (&**request.incoming.endpoint, found.record.clone());
    record.note_resent();
    let written = Lease::untaken(context, request.key, found.version, record, route.deadline).renew().await;
    Ok(unless_lost(written, found)?
        .map_or(Next::ClaimAgain, |()| Next::Decided(Decision::RunOnce(found.record.clone().into()))))
}

/// `None` if somebody else wrote the record first.
async fn take(request: &PaidRequest<'_>, found: &Found, is_attempt: bool) -> Result<Option<Lease>, Problem> {
    let (Endpoint { context, route, .. }, charged) = (&**request.incoming.endpoint, found.charged());
    if is_attempt && !context.limits.may_start_attempt() {
        return Err(Problem::too_many_attempts(charged));
    }
    unless_lost(
        Lease::take(context, request.key, found.version, found.record.clone(), route.deadline).await,
        found,
    )
}

fn unless_lost<T>(written: Result<T, WriteError>, found: &Found) -> Result<Option<T>, Problem> {
    match written {
        Ok(done) => Ok(Some(done)),
        Err(WriteError::Lost) => Ok(None),
        Err(WriteError::Store(error)) => Err(Problem::from(error).charged(found.record.charged())),
    }
}
