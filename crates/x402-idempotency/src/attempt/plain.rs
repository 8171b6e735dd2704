//! A first attempt on a plain route: run the paywall, and judge by its response.

use std::convert::Infallible;

use axum::{extract::Request, response::Response};
use bytes::Bytes;
use tower::Service;

use super::owner::Attempt;
use crate::{
    base::{body, telemetry},
    engine::Problem,
    protocol::{Receipt, ReceiptHeader, Term},
    record::Record,
    wire::{Verdict, judge},
};

/// The longest error body that is read to judge it.
const MAX_JUDGED_BYTES: usize = 64 * 1024;

pub(crate) async fn plain<S>(
    attempt: Attempt<'_>,
    mut paywall: S,
    request: Request,
) -> Result<Response, Problem>
where
    S: Service<Request, Response = Response, Error = Infallible>,
{
    let answering = async move {
        let Ok(response) = paywall.call(request).await;
        if response.status().as_u16() < 400 {
            return Ok((response, Bytes::new()));
        }
        Box::pin(with_error_body(response)).await
    };
    let Ok(Ok((response, error_body))) = attempt.lease.working(answering).await else {
        return Err(Box::pin(attempt.leave_unresolved()).await);
    };
    let (head, body) = response.into_parts();
    let receipt = ReceiptHeader::find(&head.headers);
    let own_verdict = attempt.endpoint.route.judge.as_ref().and_then(|judge| judge(&head, &error_body));
    let outcome = match own_verdict.unwrap_or_else(|| judge(&head, receipt.as_ref(), &error_body)) {
        Verdict::Paid => {
            let payment = attempt.payment;
            let payer = payment.term(Term::Payer).map(String::from);
            let receipt = receipt.unwrap_or_else(|| {
                ReceiptHeader::new(&Receipt::proven("", payment.network(), payer.as_deref()), payment.is_v1())
            });
            attempt.lease.note_paid(receipt, payment.digest(), payer, false).await;
            "paid"
        }
        Verdict::Unproven => {
            attempt.endpoint.unproven_warning.call_once(|| {
                tracing::warn!(
                    "a response passed the paywall with no receipt, so nothing proves that it was paid; \
                     the layer belongs directly outside a paywall that settles in line with the request"
                );
            });
            attempt.lease.with_record(Record::serve_unproven).await;
            "unproven"
        }
        Verdict::Unpaid => {
            Box::pin(attempt.release()).await?;
            telemetry::outcome("released");
            return Ok(Response::from_parts(head, body));
        }
        Verdict::Unresolved => {
            // A hash in a failure receipt spares the resolver a search.
            attempt
                .lease
                .with_record(|record| {
                    record.apply_settle_answer(receipt.and_then(|receipt| receipt.decode()))
                })
                .await;
            return Err(Box::pin(attempt.leave_unresolved()).await);
        }
    };
    attempt.deliver(head, body, outcome).await
}

async fn with_error_body(response: Response) -> Result<(Response, Bytes), axum::Error> {
    if !body::fits(response.body(), MAX_JUDGED_BYTES) {
        return Ok((response, Bytes::new()));
    }
    let (head, content) = response.into_parts();
    let whole = body::read(content).await?;
    let data = whole.data.clone();
    Ok((Response::from_parts(head, whole.into_body()), data))
}
