//! A first attempt on a plain route: run the paywall, and judge by its response.

use axum::{extract::Request, response::Response};
use bytes::Bytes;
use futures_util::FutureExt;

use crate::{
    base::{body, telemetry},
    engine::{
        owner::Attempt,
        paywall::{Answer, Outcome, Paywall, Served},
    },
    purchase::{Charged, Record},
    store::StoreError,
    x402::{Receipt, ReceiptHeader, Verdict, judge},
};

/// The longest error body that is read to judge it.
const MAX_JUDGED_BYTES: usize = 64 * 1024;

pub(crate) async fn plain(attempt: Attempt<'_>, paywall: &dyn Paywall, request: Request) -> Answer {
    match attempt.lease.working(|| paywall.sell(request).then(with_error_body)).await {
        Ok(Some((served, error_body))) => act_on(attempt, served, error_body).await,
        _ => Err(attempt.leave_unresolved().await),
    }
}

/// For a guarded paywall's response with a receipt that did not come from the guard.
pub(crate) async fn unguarded(attempt: Attempt<'_>, outcome: Outcome) -> Answer {
    report_unguarded();
    // It fails only if the guard has pinned the payment already.
    _ = attempt.lease.with_record(|record| record.pin_payment(attempt.payment)).await;
    act_on(attempt, outcome.pass(Charged::Unknown)?, Bytes::new()).await
}

pub(crate) fn report_unguarded() {
    tracing::error!(
        "the paywall settled without the guard, so this route can charge twice; \
         give the paywall the guard, or the proxy, as its facilitator"
    );
}

async fn act_on(attempt: Attempt<'_>, served: Served, error_body: Bytes) -> Answer {
    let Attempt { endpoint, lease, payment, .. } = &attempt;
    let (head, body) = served.response.into_parts();
    let receipt = ReceiptHeader::find(&head.headers);
    let own_verdict = endpoint.route.judge.as_ref().and_then(|own| own(&head, &error_body));
    let verdict = own_verdict.unwrap_or_else(|| judge(&head, receipt.as_ref(), &error_body));
    let served = served.source.of(Response::from_parts(head, body));
    match verdict {
        Verdict::Paid => {
            let payer = payment.payer.clone();
            let receipt = receipt.unwrap_or_else(|| {
                ReceiptHeader::new(&Receipt::proven("", &payment.network, payer.as_deref()), payment.protocol)
            });
            lease.note_paid(receipt, payment.digest, payer, false).await;
            attempt.deliver(served, "paid").await
        }
        Verdict::Unproven => {
            endpoint.route.warnings.unproven.call_once(|| {
                tracing::warn!(
                    "a response passed the paywall with no receipt, so nothing proves that it was paid; \
                     the layer belongs directly outside a paywall that settles in line with the request"
                );
            });
            lease.with_record(Record::serve_unproven).await.map_err(StoreError::from)?;
            attempt.deliver(served, "unproven").await
        }
        Verdict::Unpaid => {
            lease.release_unpaid().await?;
            telemetry::outcome("released");
            Ok(served)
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

async fn with_error_body(outcome: Outcome) -> Option<(Served, Bytes)> {
    let Served { response, source } = outcome.pass(Charged::Unknown).ok()?;
    if response.status().as_u16() < 400 || !body::fits(response.body(), MAX_JUDGED_BYTES) {
        return Some((source.of(response), Bytes::new()));
    }
    let (head, content) = response.into_parts();
    let whole = body::read(content).await.ok()?;
    let data = whole.data.clone();
    Some((source.of(Response::from_parts(head, whole.into_body())), data))
}
