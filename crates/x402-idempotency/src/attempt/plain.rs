//! A first attempt on a plain route: run the paywall, and judge by its response.

use axum::{extract::Request, response::Response};
use bytes::Bytes;
use futures_util::FutureExt;

use super::{owner::Attempt, paywall::Paywall};
use crate::{
    base::{body, telemetry},
    engine::Problem,
    protocol::{Receipt, ReceiptHeader, Term},
    record::Record,
    store::StoreError,
    wire::{Verdict, judge},
};

/// The longest error body that is read to judge it.
const MAX_JUDGED_BYTES: usize = 64 * 1024;

pub(crate) async fn plain(
    attempt: Attempt<'_>,
    paywall: Paywall,
    request: Request,
) -> Result<Response, Problem> {
    match attempt.lease.working(|| paywall.answer(request).then(with_error_body)).await {
        Ok(Ok((response, error_body))) => act_on(attempt, response, error_body).await,
        _ => Err(attempt.leave_unresolved().await),
    }
}

/// For a guarded paywall's response with a receipt that did not come from the guard.
pub(crate) async fn unguarded(attempt: Attempt<'_>, response: Response) -> Result<Response, Problem> {
    report_unguarded();
    // It fails only if the guard has pinned the payment already.
    _ = attempt.lease.with_record(|record| record.pin_payment(attempt.payment)).await;
    act_on(attempt, response, Bytes::new()).await
}

pub(crate) fn report_unguarded() {
    tracing::error!(
        "the paywall settled without the guard, so this route can charge twice; \
         give the paywall the guard, or the proxy, as its facilitator"
    );
}

async fn act_on(attempt: Attempt<'_>, response: Response, error_body: Bytes) -> Result<Response, Problem> {
    let Attempt { endpoint, lease, payment, .. } = &attempt;
    let (head, body) = response.into_parts();
    let receipt = ReceiptHeader::find(&head.headers);
    let own_verdict = endpoint.route.judge.as_ref().and_then(|own| own(&head, &error_body));
    let verdict = own_verdict.unwrap_or_else(|| judge(&head, receipt.as_ref(), &error_body));
    let response = Response::from_parts(head, body);
    match verdict {
        Verdict::Paid => {
            let payer = payment.term(Term::Payer).map(String::from);
            let receipt = receipt.unwrap_or_else(|| {
                ReceiptHeader::new(&Receipt::proven("", payment.network(), payer.as_deref()), payment.is_v1())
            });
            lease.note_paid(receipt, payment.digest(), payer, false).await;
            attempt.deliver(response, "paid").await
        }
        Verdict::Unproven => {
            endpoint.unproven_warning.call_once(|| {
                tracing::warn!(
                    "a response passed the paywall with no receipt, so nothing proves that it was paid; \
                     the layer belongs directly outside a paywall that settles in line with the request"
                );
            });
            lease.with_record(Record::serve_unproven).await.map_err(StoreError::from)?;
            attempt.deliver(response, "unproven").await
        }
        Verdict::Unpaid => {
            lease.release_unpaid().await?;
            telemetry::outcome("released");
            Ok(response)
        }
        Verdict::Unresolved => {
            // A hash in a failure receipt spares the resolver a search.
            if let Some(answer) = receipt.and_then(|receipt| receipt.decode()) {
                _ = lease.with_record(|record| record.apply_settle_answer(answer)).await;
            }
            Err(attempt.leave_unresolved().await)
        }
    }
}

async fn with_error_body(response: Response) -> Result<(Response, Bytes), axum::Error> {
    if response.status().as_u16() < 400 || !body::fits(response.body(), MAX_JUDGED_BYTES) {
        return Ok((response, Bytes::new()));
    }
    let (head, content) = response.into_parts();
    let whole = body::read(content).await?;
    let data = whole.data.clone();
    Ok((Response::from_parts(head, whole.into_body()), data))
}
