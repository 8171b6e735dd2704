//! A first attempt on a guarded route: run the paywall, and conclude from what the guard saw.

use std::convert::Infallible;

use axum::{
    extract::Request,
    response::{IntoResponse, Response},
};
use http::StatusCode;
use tower::Service;

use super::{
    super::{endpoint::Protection, owner::Attempt},
    session::{GuardSession, Progress},
};
use crate::{
    base::telemetry,
    engine::{Charged, Interrupted, Problem, Refusal},
    protocol::{Answer, Identifier, ReceiptHeader, Term},
    record::{SavedResponse, Settlement},
};

pub(crate) async fn guarded<S>(
    attempt: Attempt<'_>,
    protection: &Protection,
    identifier: &Identifier,
    mut paywall: S,
    mut request: Request,
) -> Result<Response, Problem>
where
    S: Service<Request, Response = Response, Error = Infallible>,
{
    let session = GuardSession::new(&attempt, &protection.guard, identifier);
    request.extensions_mut().insert(session.clone());
    let ended = attempt.lease.working(session.around(async move { paywall.call(request).await })).await;
    let ended = ended.map(|Ok(response)| response);
    let Progress { settlement, problem, staged, .. } = session.close().await;
    // Delivery takes its own share of the budget.
    let staged = staged.map(|(bytes, _permit)| bytes);

    let receipt = ended.as_ref().ok().and_then(|response| ReceiptHeader::find(response.headers()));
    let receipt = receipt.filter(|receipt| receipt.answer() == Answer::Success);
    match (settlement, problem, ended, receipt) {
        // A successor is already serving this purchase.
        (Some(Settlement::Succeeded(_)), Some(problem), ..) => Err(problem),
        (Some(Settlement::Unknown), ..) => Err(attempt.leave_unresolved().await),
        (settlement, _, Ok(response), Some(receipt)) => {
            if !matches!(settlement, Some(Settlement::Succeeded(_))) {
                tracing::error!(
                    "the paywall settled without the guard, so this route can charge twice; \
                     build the paywall on the guard's facilitator"
                );
            }
            let payer = attempt.payment.term(Term::Payer).map(String::from);
            attempt.lease.note_paid(receipt, attempt.payment.digest(), payer, false).await;
            let (head, body) = response.into_parts();
            attempt.deliver(head, body, "paid").await
        }
        (Some(Settlement::Succeeded(_)), None, ended, _) => {
            // The paywall lost the response after the money moved, or it sends no receipts.
            let staged = staged.and_then(|bytes| SavedResponse::decode(&bytes).ok());
            match ended
                .ok()
                .filter(|response| response.status().as_u16() < 400)
                .or(staged.map(Response::from))
            {
                Some(response) => attempt.deliver_with_receipt(response, "paid").await,
                None => Err(attempt.leave_owed().await),
            }
        }
        (_, problem, ended, _) => release(&attempt, problem, ended).await,
    }
}

/// Concludes an attempt in which no money moved.
async fn release(
    attempt: &Attempt<'_>,
    problem: Option<Problem>,
    ended: Result<Response, Interrupted>,
) -> Result<Response, Problem> {
    if let Some(problem) = problem.clone().filter(|problem| problem.refusal() == Refusal::StoreUnavailable) {
        attempt.lease.release_later();
        return Err(problem);
    }
    attempt.release().await?;
    let response = match (problem, ended) {
        (Some(problem), _) => return Err(problem.charged(Charged::None)),
        (None, Err(Interrupted::Deadline)) => return Err(Problem::in_progress(Charged::None)),
        (None, Err(Interrupted::Panic)) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
        (None, Ok(response)) => response,
    };
    telemetry::outcome("released");
    Ok(response)
}
