//! What a request does about a record that is in its way.

use axum::response::Response;

use super::{
    found::Found,
    paid_request::{PaidRequest, Role},
    replay_policy::Admission,
};
use crate::{
    attempt::{Endpoint, Mode, join, replay, see_out},
    base::telemetry,
    engine::{Lease, Problem, Recovered, SoleBindings, WriteError, recover},
    record::{Asker, Record, Step},
    rpc::SESSION,
    store::StoreError,
};

pub(super) enum Next {
    Answer(Response),
    RunFree(Lease),
    RunOnce,
    Wait,
    ClaimAgain,
    /// The abandoned purchase has nothing for this request.
    PassOver,
}

/// What one request has done so far about the records that it found.
#[derive(Default)]
pub(super) struct Retry {
    admission: Admission,
    /// Whether another request took the recovery that this one wanted.
    outraced: bool,
}

impl Retry {
    pub(super) async fn act(
        &mut self,
        request: &PaidRequest<'_>,
        found: &mut Found,
    ) -> Result<Next, Problem> {
        if !found.differences.is_empty() {
            return self.conflict(request, found).await;
        }
        let is_heir = matches!(found.asker, Asker::Heir { .. });
        if matches!(found.step, Step::Replay | Step::RunFree | Step::Pause(_))
            || (found.step == Step::Gone && !is_heir)
        {
            self.admission.check(request, &found.record).await?;
        }
        if found.step == Step::Replay
            && let Some(response) = stored_response(request, found).await?
        {
            return send(request, found, response).await;
        }
        match found.step {
            Step::Wait => self.join_or_wait(request, &found.record).await,
            Step::RunFree if found.asker == Asker::Stranger => {
                Ok(if use_up_the_one_answer(request, found).await? {
                    Next::RunOnce
                } else {
                    Next::ClaimAgain
                })
            }
            Step::RunFree => {
                found.record.start_free_run().map_err(StoreError::from)?;
                bind(request, &found.record).await?;
                Ok(take(request, found).await?.map_or(Next::ClaimAgain, Next::RunFree))
            }
            Step::Pause(left) => Err(Problem::owed(left)),
            // Duplicates share one recovery, so that they do not each present the payment.
            Step::Recover if !self.outraced => {
                // Anybody may have the chain consulted, as a sweeper would: that can free the identifier.
                let admitted = self.admission.check(request, &found.record).await;
                let may_present = admitted.is_ok()
                    && found.asker != Asker::Onlooker
                    // With no response to take, this request would then pay as well.
                    && (found.asker != Asker::Heir { pays_more: true } || found.stored.is_some())
                    && request.endpoint.route.may_present_again(&found.record);
                let next = self.recover(request, found, may_present).await?;
                next.ok_or_else(|| admitted.err().unwrap_or_else(Problem::unresolved))
            }
            Step::Gone if is_heir => Ok(Next::PassOver),
            Step::Gone | Step::Replay | Step::Hold | Step::Recover => {
                let refusal = if found.record.is_refunded() { Problem::refunded } else { Problem::gone };
                Err(found.record.receipt().cloned().map_or_else(Problem::unresolved, refusal))
            }
        }
    }

    /// Refuses a request for something else than the record is of, unless that proves never to be paid.
    async fn conflict(&mut self, request: &PaidRequest<'_>, found: &mut Found) -> Result<Next, Problem> {
        if !matches!(request.role, Role::Identified(_) | Role::Keyed(_)) {
            return Err(Problem::authorization_reused(found.record.charged()));
        }
        let same_goods = found.differences.iter().all(|part| matches!(&**part, "amount" | "authorization"));
        let mut problem = Problem::conflict(std::mem::take(&mut found.differences), found.record.charged());
        match (found.step, found.record.receipt()) {
            (Step::Recover, _) if !self.outraced => {
                return self.recover(request, found, false).await?.ok_or(problem);
            }
            (Step::Wait, None) if self.outraced => return Ok(Next::Wait),
            (_, Some(receipt))
                if same_goods && self.admission.check(request, &found.record).await.is_ok() =>
            {
                problem.receipt = Some(receipt.clone());
            }
            _ => {}
        }
        Err(problem)
    }

    async fn join_or_wait(&mut self, request: &PaidRequest<'_>, record: &Record) -> Result<Next, Problem> {
        let Some(paid) = request.live_response(record).map(|live| live.record.clone()) else {
            return Ok(Next::Wait);
        };
        self.admission.check(request, &paid).await?;
        bind(request, &paid).await?;
        // That may have taken a while.
        let Some(live) = request.live_response(record) else { return Ok(Next::Wait) };
        telemetry::outcome("replayed");
        join(&live, &request.head().headers, request.signals).map(Next::Answer)
    }

    /// `None` if the purchase stays unresolved.
    async fn recover(
        &mut self,
        request: &PaidRequest<'_>,
        found: &mut Found,
        may_present: bool,
    ) -> Result<Option<Next>, Problem> {
        let Mode::Guarded(protection) = &request.endpoint.mode else { return Ok(None) };
        let Some(lease) = take(request, found).await? else {
            self.outraced = true;
            return Ok(Some(Next::ClaimAgain));
        };
        match recover(&protection.guard, lease, found.stored.take(), may_present, request.identifier())
            .await?
        {
            Recovered::Paid => {}
            Recovered::Released => self.admission = Admission::default(),
            Recovered::StillOpen => return Ok(None),
        }
        Ok(Some(Next::ClaimAgain))
    }
}

/// `None` if the response turns out to be gone, and then `found` says what to do about that.
async fn stored_response(request: &PaidRequest<'_>, found: &mut Found) -> Result<Option<Response>, Problem> {
    let Endpoint { context, route, .. } = &**request.endpoint;
    let Some(saved) = found.saved.take() else { return Ok(None) };
    let response = replay(context, saved, &found.record, &request.head().headers).await?;
    if response.is_none() {
        found.step = found.record.step(found.age, None, &route.retry, found.asker);
    }
    Ok(response)
}

/// Sends a stored response, and sees to it that the record learns of a delivery.
async fn send(request: &PaidRequest<'_>, found: &mut Found, mut response: Response) -> Result<Next, Problem> {
    let PaidRequest { endpoint, signals, key, .. } = request;
    bind(request, &found.record).await?;
    let lease = if found.asker == Asker::Stranger {
        if !use_up_the_one_answer(request, found).await? {
            return Ok(Next::ClaimAgain);
        }
        // The buyer may yet be handed this session.
        response.headers_mut().remove(SESSION);
        None
    } else if found.record.sends_under_lease() {
        let Some(lease) = take(request, found).await? else { return Ok(Next::ClaimAgain) };
        Some(lease)
    } else {
        let owed = found.record.is_owed().then(|| found.record.clone());
        owed.map(|record| {
            Lease::untaken(&endpoint.context, *key, found.version, record, endpoint.route.deadline)
        })
    };
    telemetry::outcome("replayed");
    Ok(Next::Answer(match lease {
        Some(lease) => see_out(endpoint, lease.replaying().await, response, signals),
        None => response,
    }))
}

/// A new payment that is served from a purchase becomes that purchase's own, and buys nothing else.
async fn bind(request: &PaidRequest<'_>, record: &Record) -> Result<(), Problem> {
    let (Endpoint { context, route, .. }, Some(spend)) = (&**request.endpoint, request.new_spend(record))
    else {
        return Ok(());
    };
    let bound = SoleBindings::default().bind(context, route.deadline, spend, Some(request.key)).await;
    bound.map_err(|problem| problem.of_purchase(record.charged()))
}

/// `false` if somebody else wrote the record first.
async fn use_up_the_one_answer(request: &PaidRequest<'_>, found: &Found) -> Result<bool, Problem> {
    let (Endpoint { context, route, .. }, mut record) = (&**request.endpoint, found.record.clone());
    record.note_resent();
    let written = Lease::untaken(context, request.key, found.version, record, route.deadline).renew().await;
    Ok(unless_lost(written, found)?.is_some())
}

/// `None` if somebody else wrote the record first.
async fn take(request: &PaidRequest<'_>, found: &Found) -> Result<Option<Lease>, Problem> {
    let (Endpoint { context, route, .. }, charged) = (&**request.endpoint, found.record.charged());
    if found.step != Step::Replay && !context.limits.may_start_attempt() {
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
