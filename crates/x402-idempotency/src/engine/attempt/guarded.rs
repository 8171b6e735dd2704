//! Runs a guarded paywall, and acts on what the guard saw.

use std::{
    future::{poll_fn, ready},
    sync::Arc,
    task::Poll,
};

use axum::{extract::Request, response::IntoResponse};
use futures_util::future::{BoxFuture, Either};
use http::StatusCode;

use super::{
    phase::{Conclusion, Ending, Phase},
    plain::unguarded,
    session::{Closed, GuardSession, Owned, Traffic, Verified},
};
use crate::{
    base::telemetry,
    engine::{
        guard::GuardCore,
        incoming::Incoming,
        lease::Interrupted,
        owner::Attempt,
        paywall::{Answer, Outcome},
    },
    payment::Spend,
    purchase::{Charged, Problem, Sale, SavedResponse},
    x402::{Authorization, Receipt, ReceiptHeader},
};

/// A request on its way through a guarded paywall, which runs only while this is polled.
pub(crate) struct PaywallRun {
    session: Arc<GuardSession>,
    answering: BoxFuture<'static, Outcome>,
}

/// How far a paywall got with a payment that has no purchase yet.
pub(crate) enum Verifying {
    /// It is held up until [`guarded`] takes it on, and stops if it is dropped.
    Valid(PaywallRun, Verified),
    /// It answered without taking the payment. With what that spends, if it got as far as verify.
    Answered(Result<Outcome, Problem>, Option<Spend>),
    /// Something in front of it has answered, or it asks nothing for this request.
    NotReached(Outcome),
    /// It answered with a receipt that did not come from the guard.
    Unguarded(Outcome),
}

/// How far a request got before its paywall first called the guard.
pub(crate) enum Reaching {
    /// The paywall has made that call, which is held up until [`guarded`] takes it on, or has answered with a challenge.
    Paywall(PaywallRun),
    NotReached(Outcome),
    Unguarded(Outcome),
}

impl PaywallRun {
    pub(crate) fn new(incoming: Incoming<'_>, guard: &Arc<GuardCore>, mut request: Request) -> Self {
        let session = GuardSession::new(guard, incoming.endpoint, Traffic::Purchase);
        request.extensions_mut().insert(session.clone());
        // Called on the first poll, so that a panic or a task-local round the future covers the call.
        let paywall = incoming.paywall.clone();
        Self { answering: Box::pin(session.around(async move { paywall.sell(request).await })), session }
    }

    /// Runs the request as far as its paywall. Nothing is written, and the facilitator hears nothing.
    pub(crate) async fn reach(mut self) -> Reaching {
        self.session.hold_first_call();
        match self.run_until(|session| session.was_called().then_some(())).await {
            Either::Right(()) => Reaching::Paywall(self),
            Either::Left(outcome) if outcome.receipt().is_some() => Reaching::Unguarded(outcome),
            Either::Left(challenge @ Outcome::Challenge(_)) => {
                Reaching::Paywall(Self { answering: Box::pin(ready(challenge)), ..self })
            }
            Either::Left(outcome) => Reaching::NotReached(outcome),
        }
    }

    /// Runs the paywall as far as a verify that succeeds. Nothing is written.
    pub(crate) async fn verify(mut self) -> Verifying {
        let outcome = match self.run_until(|session| session.verified().cloned()).await {
            Either::Left(outcome) => outcome,
            Either::Right(verified) => return Verifying::Valid(self, verified),
        };
        drop(self.answering);
        let Closed { phase, spend, .. } = self.session.close().await;
        if proving_receipt(&outcome, &phase, spend).is_some() {
            return Verifying::Unguarded(outcome);
        }
        if !self.session.was_called() && !matches!(outcome, Outcome::Challenge(_)) {
            return Verifying::NotReached(outcome);
        }
        Verifying::Answered(unpaid_answer(phase, Ok(outcome)).map_err(Problem::after_release), spend)
    }

    /// The paywall's answer, or else what it is being held up at.
    async fn run_until<T>(&mut self, held_at: impl Fn(&GuardSession) -> Option<T>) -> Either<Outcome, T> {
        poll_fn(|cx| match self.answering.as_mut().poll(cx) {
            Poll::Ready(outcome) => Poll::Ready(Either::Left(outcome)),
            Poll::Pending => {
                held_at(&self.session).map_or(Poll::Pending, |it| Poll::Ready(Either::Right(it)))
            }
        })
        .await
    }
}

/// Runs a paywall to its end for the purchase that `attempt` owns. Where that `needs_buyer`, a hang-up
/// before settle ends it, unless a handler that does more than read may have begun. One during verify always does,
/// or junk payments would use up the room for attempts whose buyers have left.
pub(crate) async fn guarded(attempt: Attempt<'_>, run: PaywallRun, needs_buyer: bool) -> Answer {
    let (Attempt { lease, payment, caller, signals, identifier, is_head, .. }, session) =
        (&attempt, &run.session);
    session.own(Owned {
        lease: lease.clone(),
        identifier: identifier.cloned(),
        caller: (*caller).clone(),
        signals: (*signals).clone(),
        is_head: *is_head,
        protocol: payment.protocol,
    });
    let may_stop = || {
        let is_unwanted = needs_buyer && (caller.is_safe() || !session.has_passed_verify());
        !session.has_presented() && (is_unwanted || session.is_unproven() || signals.must_give_way())
    };
    signals.set_may_give_way(true);
    let answering = || signals.unless_hung_up(run.answering, may_stop);
    // Nobody is left to see which error it was.
    let ended = lease.working(answering).await.and_then(|outcome| outcome.ok_or(Interrupted::Deadline));
    signals.set_may_give_way(false);
    let cause = if let Ok(Outcome::NoAnswer(cause)) = ended { Some(cause) } else { None };
    let answer = conclude(attempt, session.close().await, ended).await;
    answer.map_err(|problem| cause.into_iter().fold(problem, Problem::caused_by))
}

async fn conclude(attempt: Attempt<'_>, closed: Closed, ended: Result<Outcome, Interrupted>) -> Answer {
    let (Attempt { endpoint, lease, payment, .. }, Closed { phase, spend, bindings, staged }) =
        (&attempt, closed);
    let receipt = ended.as_ref().ok().and_then(|outcome| proving_receipt(outcome, &phase, spend));
    // A paywall that adds no receipt of its own lets through one that the handler relays.
    let receipt = receipt.filter(|_| !(payment.may_lack_receipt && matches!(phase, Phase::Settled)));
    let conclusion = phase.conclude(match &ended {
        _ if receipt.is_some() => Ending::Receipt,
        Ok(Outcome::Goods(_)) => Ending::Success,
        Ok(Outcome::Failure(_)) if payment.may_lack_receipt => Ending::Success,
        _ => Ending::Failure,
    });
    match (conclusion, ended, receipt) {
        (Conclusion::LeaveToSuccessor, ..) => Err(Problem::in_progress(Charged::Settled)),
        (Conclusion::LeaveUnresolved, ..) => Err(attempt.leave_unresolved().await),
        (Conclusion::Release | Conclusion::ReleaseAndUnbind, ended, _) => {
            lease.release_unpaid().await?;
            if conclusion == Conclusion::ReleaseAndUnbind {
                bindings.give_back(&endpoint.context).await;
            }
            unpaid_answer(phase, ended).map_err(Problem::after_release)?.pass(Charged::None)
        }
        (Conclusion::ReleaseLater, ended, _) => {
            lease.release_later();
            unpaid_answer(phase, ended)?.pass(Charged::None)
        }
        (Conclusion::JudgeAsPlain, Ok(outcome), _) => unguarded(attempt, outcome).await,
        (Conclusion::Deliver, Ok(outcome), Some(receipt)) => {
            lease.note_paid(receipt, payment.digest, payment.payer.clone(), false).await;
            attempt.deliver(outcome.pass(Charged::Settled)?, "paid").await
        }
        (Conclusion::DeliverWithReceipt, Ok(Outcome::Goods(answer) | Outcome::Failure(answer)), _) => {
            attempt.deliver_with_receipt(answer).await
        }
        _ => match staged.and_then(|bytes| SavedResponse::decode(&bytes).ok()).filter(|it| !it.lost_cookie())
        {
            Some(staged) => attempt.deliver_with_receipt(staged.into()).await,
            None => Err(attempt.leave_owed().await),
        },
    }
}

/// Runs the paywall for a payment with no identifier, on a route that lets those through.
pub(crate) async fn pass_unidentified(incoming: Incoming<'_>) -> Answer {
    let (Incoming { endpoint, paywall, payment, .. }, origin) = (incoming, incoming.origin());
    let answering = paywall.sell(incoming.request());
    let Some(guard) = &endpoint.guard else {
        let served = answering.await.pass_unprotected()?;
        if let Some(origin) = origin
            && let Some(receipt) = Receipt::from_headers(served.response.headers())
        {
            let paid = Authorization::from_payment(&payment.pin);
            let status = Some(served.response.status().as_u16());
            endpoint.book_unidentified(origin, paid, &receipt, |sale| Sale { status, ..sale });
        }
        return Ok(served);
    };
    let session = GuardSession::new(guard, endpoint, Traffic::Unidentified(origin));
    let outcome = session.around(answering).await;
    match session.close().await.phase {
        Phase::Stopped(problem) => Err(problem.after_release()),
        _ => outcome.pass_unprotected(),
    }
}

/// A receipt that says that money moved, or that it may have without the guard's knowledge. `spend` is `None` until
/// the paywall has called the guard.
fn proving_receipt(outcome: &Outcome, phase: &Phase, spend: Option<Spend>) -> Option<ReceiptHeader> {
    let was_bypassed = spend.is_none() && matches!(phase, Phase::Unverified);
    outcome.receipt().filter(|receipt| was_bypassed || receipt.is_success())
}

fn unpaid_answer(phase: Phase, ended: Result<Outcome, Interrupted>) -> Result<Outcome, Problem> {
    let outcome = match (phase, ended) {
        (Phase::Stopped(problem), _) => return Err(problem),
        (Phase::Unreachable, _) => return Err(Problem::facilitator_unavailable()),
        (_, Err(Interrupted::Deadline)) => return Err(Problem::in_progress(Charged::None)),
        (_, Err(Interrupted::Panic)) => Outcome::Failure(StatusCode::INTERNAL_SERVER_ERROR.into_response()),
        (_, Ok(outcome)) => outcome,
    };
    telemetry::outcome("released");
    Ok(outcome)
}
