//! Runs a guarded paywall, and acts on what the guard saw.

use std::{
    future::{poll_fn, ready},
    sync::Arc,
    task::Poll,
};

use axum::{
    body::Body,
    extract::Request,
    response::{IntoResponse, Response},
};
use futures_util::future::{BoxFuture, Either};
use http::{StatusCode, request::Parts};

use super::{
    super::{
        endpoint::{Endpoint, Mode},
        owner::Attempt,
        paywall::Paywall,
        plain::unguarded,
    },
    phase::{Conclusion, Ending, Phase},
    session::{Closed, GuardSession, Owned, Traffic, Verified},
};
use crate::{
    base::telemetry,
    engine::{GuardCore, Interrupted, Problem},
    protocol::{Authorization, Identifier, Payment, Receipt, ReceiptHeader, Spend, Term},
    record::{Charged, SavedResponse},
    rpc::Call,
    wire::challenge::is_challenge,
};

/// A request on its way through a guarded paywall, which runs only while this is polled.
pub(crate) struct Checkout {
    session: Arc<GuardSession>,
    answering: BoxFuture<'static, Response>,
}

/// How far a paywall got with a payment that has no purchase yet.
pub(crate) enum Verifying {
    /// It is held up until [`guarded`] takes it on, and stops if it is dropped.
    Valid(Checkout, Verified),
    /// It answered without taking the payment. With what that spends, if it got as far as verify.
    Answered(Result<Response, Problem>, Option<Spend>),
    /// Something in front of it has answered, or it asks nothing for this request.
    NotReached(Response),
    /// It answered with a receipt that did not come from the guard.
    Unguarded(Response),
}

/// How far a request got before its paywall first called the guard.
pub(crate) enum Reaching {
    /// The paywall has made that call, which is held up until [`guarded`] takes it on, or has answered with a challenge.
    Paywall(Checkout),
    /// Something in front of the paywall has answered, or the paywall asks nothing for this request.
    Answered(Response),
    /// It answered with a receipt that did not come from the guard.
    Unguarded(Response),
}

impl Checkout {
    pub(crate) fn new(
        endpoint: &Arc<Endpoint>,
        guard: &Arc<GuardCore>,
        paywall: Paywall,
        mut request: Request,
    ) -> Self {
        let session = GuardSession::new(guard, endpoint, Traffic::Purchase);
        request.extensions_mut().insert(session.clone());
        Self { answering: Box::pin(session.around(paywall.answer(request))), session }
    }

    /// Runs the request as far as its paywall. Nothing is written, and the facilitator hears nothing.
    pub(crate) async fn reach(mut self) -> Reaching {
        self.session.hold_first_call();
        match self.run_until(|session| session.was_called().then_some(())).await {
            Either::Right(()) => Reaching::Paywall(self),
            Either::Left(response) if ReceiptHeader::find(response.headers()).is_some() => {
                Reaching::Unguarded(response)
            }
            Either::Left(response) if is_challenge(&response) => {
                Reaching::Paywall(Self { answering: Box::pin(ready(response)), ..self })
            }
            Either::Left(response) => Reaching::Answered(response),
        }
    }

    /// Runs the paywall as far as a verify that succeeds. Nothing is written.
    pub(crate) async fn verify(mut self) -> Verifying {
        let response = match self.run_until(|session| session.verified().cloned()).await {
            Either::Left(response) => response,
            Either::Right(verified) => return Verifying::Valid(self, verified),
        };
        drop(self.answering);
        let Closed { phase, spend, .. } = self.session.close().await;
        if proving_receipt(&response, &phase, spend).is_some() {
            return Verifying::Unguarded(response);
        }
        if !self.session.was_called() && !is_challenge(&response) {
            return Verifying::NotReached(response);
        }
        Verifying::Answered(unpaid_answer(phase, Ok(response)).map_err(Problem::after_release), spend)
    }

    /// The paywall's response, or else what it is being held up at.
    async fn run_until<T>(&mut self, held_at: impl Fn(&GuardSession) -> Option<T>) -> Either<Response, T> {
        poll_fn(|cx| match self.answering.as_mut().poll(cx) {
            Poll::Ready(response) => Poll::Ready(Either::Left(response)),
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
pub(crate) async fn guarded(
    attempt: Attempt<'_>,
    Checkout { session, answering }: Checkout,
    identifier: Option<Identifier>,
    needs_buyer: bool,
) -> Result<Response, Problem> {
    let Attempt { endpoint, lease, payment, caller, signals, is_head, .. } = &attempt;
    session.own(Owned {
        lease: lease.clone(),
        identifier,
        caller: (*caller).clone(),
        signals: (*signals).clone(),
        is_head: *is_head,
    });
    let may_stop = || {
        let is_unwanted = needs_buyer && (caller.is_safe() || !session.has_passed_verify());
        !session.has_presented() && (is_unwanted || session.is_unproven())
    };
    let answering = || signals.unless_hung_up(answering, may_stop);
    // Nobody is left to see which error it was.
    let ended = lease.working(answering).await.and_then(|response| response.ok_or(Interrupted::Deadline));
    let Closed { phase, spend, bindings, staged } = session.close().await;

    let receipt = ended.as_ref().ok().and_then(|response| proving_receipt(response, &phase, spend));
    let ending = match &ended {
        _ if receipt.is_some() => Ending::Receipt,
        Ok(response) if response.status().as_u16() < 400 => Ending::Success,
        _ => Ending::Failure,
    };
    let conclusion = phase.conclude(ending);
    match (conclusion, ended, receipt) {
        (Conclusion::LeaveToSuccessor, ..) => Err(Problem::in_progress(Charged::Settled)),
        (Conclusion::LeaveUnresolved, ..) => Err(attempt.leave_unresolved().await),
        (Conclusion::Release | Conclusion::ReleaseAndUnbind, ended, _) => {
            lease.release_unpaid().await?;
            if conclusion == Conclusion::ReleaseAndUnbind {
                bindings.give_back(&endpoint.context).await;
            }
            unpaid_answer(phase, ended).map_err(Problem::after_release)
        }
        (Conclusion::ReleaseLater, ended, _) => {
            lease.release_later();
            unpaid_answer(phase, ended)
        }
        (Conclusion::JudgeAsPlain, Ok(response), _) => unguarded(attempt, response).await,
        (Conclusion::Deliver, Ok(response), Some(receipt)) => {
            lease
                .note_paid(receipt, payment.digest(), payment.term(Term::Payer).map(String::from), false)
                .await;
            attempt.deliver(response, "paid").await
        }
        (Conclusion::DeliverWithReceipt, Ok(response), _) => {
            attempt.deliver_with_receipt(response, "paid").await
        }
        _ => match staged.and_then(|bytes| SavedResponse::decode(&bytes).ok()).filter(|it| !it.lost_cookie())
        {
            Some(staged) => attempt.deliver_with_receipt(staged.into(), "paid").await,
            None => Err(attempt.leave_owed().await),
        },
    }
}

/// Runs the paywall for a payment with no identifier, on a route that lets those through.
pub(crate) async fn pass_unidentified(
    endpoint: &Arc<Endpoint>,
    paywall: Paywall,
    payment: &Payment<'_>,
    (head, body): (Parts, Body),
    call: Option<&Call>,
) -> Result<Response, Problem> {
    let origin = endpoint.context.settings.ledger.as_ref().map(|_| endpoint.route.origin(&head, call));
    let answering = paywall.answer(Request::from_parts(head, body));
    let Mode::Guarded(protection) = &endpoint.mode else {
        let response = answering.await;
        if let Some(origin) = origin
            && let Some(receipt) = Receipt::from_headers(response.headers())
        {
            let paid = Authorization::from_payment(&payment.to_pin());
            endpoint.book_unidentified(origin, paid, &receipt, Some(response.status()));
        }
        return Ok(response);
    };
    let session = GuardSession::new(&protection.guard, endpoint, Traffic::Unidentified(origin));
    let response = session.around(answering).await;
    match session.close().await.phase {
        Phase::Stopped(problem) => Err(problem.after_release()),
        _ => Ok(response),
    }
}

/// A receipt that says that money moved, or that it may have without the guard's knowledge. `spend` is `None` until
/// the paywall has called the guard.
fn proving_receipt(response: &Response, phase: &Phase, spend: Option<Spend>) -> Option<ReceiptHeader> {
    let was_bypassed = spend.is_none() && matches!(phase, Phase::Unverified);
    ReceiptHeader::find(response.headers()).filter(|receipt| was_bypassed || receipt.is_success())
}

fn unpaid_answer(phase: Phase, ended: Result<Response, Interrupted>) -> Result<Response, Problem> {
    let response = match (phase, ended) {
        (Phase::Stopped(problem), _) => return Err(problem),
        (Phase::Unreachable, _) => return Err(Problem::facilitator_unavailable()),
        (_, Err(Interrupted::Deadline)) => return Err(Problem::in_progress(Charged::None)),
        (_, Err(Interrupted::Panic)) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
        (_, Ok(response)) => response,
    };
    telemetry::outcome("released");
    Ok(response)
}
