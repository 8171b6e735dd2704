//! Runs a guarded paywall, and acts on what the guard saw.

use std::sync::Arc;

use axum::{
    extract::Request,
    response::{IntoResponse, Response},
};
use http::StatusCode;

use super::{
    super::{
        endpoint::{Endpoint, Mode, Paywall},
        owner::Attempt,
    },
    phase::{Conclusion, Ending, Phase},
    session::{Closed, GuardSession, Owned},
};
use crate::{
    base::telemetry,
    engine::{GuardCore, Interrupted, Problem},
    protocol::{Identifier, ReceiptHeader, Term},
    record::{Charged, SavedResponse},
};

pub(crate) async fn guarded(
    attempt: Attempt<'_>,
    guard: &Arc<GuardCore>,
    identifier: &Identifier,
    paywall: impl Paywall,
    mut request: Request,
) -> Result<Response, Problem> {
    let Attempt { endpoint, lease, payment, signals, is_head } = &attempt;
    let purchase = Owned {
        lease: lease.clone(),
        identifier: identifier.clone(),
        signals: (*signals).clone(),
        is_head: *is_head,
    };
    let session = GuardSession::new(guard, endpoint, Some(purchase));
    request.extensions_mut().insert(session.clone());
    let ended = lease.working(session.around(paywall.answer(request))).await;
    let Closed { phase, bindings, staged } = session.close().await;

    let receipt = ended.as_ref().ok().and_then(|response| ReceiptHeader::find(response.headers()));
    let receipt = receipt.filter(ReceiptHeader::is_success);
    let ending = match &ended {
        _ if receipt.is_some() => Ending::Receipt,
        Ok(response) if response.status().as_u16() < 400 => Ending::Success,
        _ => Ending::Failure,
    };
    let conclusion = phase.conclude(ending);
    if conclusion == Conclusion::DeliverUnguarded {
        tracing::error!(
            "the paywall settled without the guard, so this route can charge twice; \
             build the paywall on the guard's facilitator"
        );
    }
    match (conclusion, ended, receipt) {
        (Conclusion::LeaveToSuccessor, ..) => Err(Problem::in_progress(Charged::Settled)),
        (Conclusion::LeaveUnresolved, ..) => Err(attempt.leave_unresolved().await),
        (Conclusion::Release | Conclusion::ReleaseAndUnbind, ended, _) => {
            attempt.release().await?;
            if conclusion == Conclusion::ReleaseAndUnbind {
                bindings.give_back(&endpoint.context).await;
            }
            unpaid_answer(phase, ended).map_err(Problem::after_release)
        }
        (Conclusion::ReleaseLater, ended, _) => {
            lease.release_later();
            unpaid_answer(phase, ended)
        }
        (Conclusion::Deliver | Conclusion::DeliverUnguarded, Ok(response), Some(receipt)) => {
            lease
                .note_paid(receipt, payment.digest(), payment.term(Term::Payer).map(String::from), false)
                .await;
            attempt.deliver(response, "paid").await
        }
        (Conclusion::DeliverWithReceipt, Ok(response), _) => {
            attempt.deliver_with_receipt(response, "paid").await
        }
        _ => match staged.and_then(|bytes| SavedResponse::decode(&bytes).ok()) {
            Some(staged) => attempt.deliver_with_receipt(staged.into(), "paid").await,
            None => Err(attempt.leave_owed().await),
        },
    }
}

/// Runs the paywall for a payment with no identifier, on a route that lets those through.
pub(crate) async fn pass_unidentified(
    endpoint: &Arc<Endpoint>,
    paywall: impl Paywall,
    request: Request,
) -> Result<Response, Problem> {
    let Mode::Guarded(protection) = &endpoint.mode else { return Ok(paywall.answer(request).await) };
    let session = GuardSession::new(&protection.guard, endpoint, None);
    let response = session.around(paywall.answer(request)).await;
    match session.close().await.phase {
        Phase::Stopped(problem) => Err(problem.after_release()),
        _ => Ok(response),
    }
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
