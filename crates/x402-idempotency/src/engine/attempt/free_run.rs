//! A free run: the handler is called directly, for a purchase that is paid.

use std::panic::AssertUnwindSafe;

use axum::{body::Body, extract::Request, response::Response};
use futures_util::{FutureExt, StreamExt};
use http::header;
use http_body::Body as _;
use http_body_util::{BodyStream, StreamBody};
use tokio::time::timeout;

use crate::{
    base::Key,
    engine::{
        deliver::{made_now, pass_failure, track},
        handle::Purchase,
        incoming::Incoming,
        owner::Attempt,
        paywall::{Answer, FreeRun, MayLackReceipt, Outcome, Source},
    },
    purchase::{Charged, Problem, Record, Sale, Showing},
    x402::ReceiptHeader,
};

pub(crate) async fn free_run(attempt: Attempt<'_>, incoming: Incoming<'_>, is_same_caller: bool) -> Answer {
    let lease = &attempt.lease;
    let record = lease.with_record(|record| record.clone()).await;
    let ended = lease.working(|| run_handler(incoming, lease.key, &record)).await;
    if let Ok(FreeRun::AppAnswered(response)) = ended {
        lease.conclude(Showing::Nothing, false).await;
        return Ok(Source::Passed.of(response));
    }
    // From here on the run either shows goods and counts, or is given back.
    lease.with_record(Record::accept_free_run).await;
    match ended {
        Ok(FreeRun::Ran(Outcome::Goods(response) | Outcome::Failure(response)))
            if record.accepts_free_run(response.status(), is_same_caller) =>
        {
            let delivering = attempt.deliver(Source::Passed.of(response), "free_run");
            delivering.await.inspect(|_| attempt.endpoint.context.note_retry(lease.key, &record))
        }
        Ok(FreeRun::Misdelivered) => {
            lease.conclude(Showing::Part, false).await;
            Err(Problem::in_progress(Charged::Settled))
        }
        Ok(run) => {
            if let FreeRun::Ran(outcome) = &run
                && let Some(status) = outcome.status()
            {
                lease.with_record(|record| record.note_status(status)).await;
            }
            fail(&record, run, attempt.leave_owed().await)
        }
        Err(_) => Err(attempt.leave_owed().await),
    }
}

/// The one answer for somebody who only sent the payment again. It holds no lease, and is neither stored nor
/// counted, so it cannot delay the buyer or choose what the buyer gets. Only the ledger hears of its delivery.
pub(crate) async fn run_for_stranger(incoming: Incoming<'_>, key: Key, record: &Record) -> Answer {
    let Incoming { endpoint, signals, .. } = incoming;
    signals.set_must_finish(false);
    let running = AssertUnwindSafe(run_handler(incoming, key, record)).catch_unwind();
    let mut response = match timeout(endpoint.route.deadline, running).await {
        Ok(Ok(FreeRun::Ran(Outcome::Goods(response) | Outcome::Failure(response))))
            if record.accepts_free_run(response.status(), false) =>
        {
            response
        }
        Ok(Ok(run)) => return fail(record, run, Problem::in_progress(Charged::Settled)),
        _ => return Err(Problem::in_progress(Charged::Settled)),
    };
    let (context, status) = (endpoint.context.clone(), Some(response.status().as_u16()));
    let sale = Sale { delivered: Some(true), resent: true, retried: true, status, ..record.sale(key) };
    response.extensions_mut().insert(signals.clone());
    let response = track(breaking_on_panic(response), signals, move |showing| {
        if showing == Showing::Whole {
            context.book_unrecorded(sale.clone());
        }
        true
    });
    Ok(made_now(response, "free_run"))
}

/// No relay stands between this body and the server, whose connection a panic would end with all its requests.
fn breaking_on_panic(response: Response) -> Response {
    let (mut head, body) = response.into_parts();
    if body.is_end_stream() {
        return Response::from_parts(head, body);
    }
    if let Some(length) = body.size_hint().exact() {
        head.headers.insert(header::CONTENT_LENGTH, length.into());
    }
    let frames = AssertUnwindSafe(BodyStream::new(body)).catch_unwind();
    let frames = frames.map(|frame| frame.unwrap_or_else(|_| Err(axum::Error::new("the handler panicked"))));
    Response::from_parts(head, Body::new(StreamBody::new(frames)))
}

/// The answer for a run that did not make the goods. `problem` is for one with nothing to show.
fn fail(record: &Record, run: FreeRun, problem: Problem) -> Answer {
    match (run, record.receipt()) {
        (FreeRun::AppAnswered(response), _) => Ok(Source::Passed.of(response)),
        (FreeRun::Ran(outcome), _) => pass_failure(outcome.pass(Charged::Settled)?, problem, "free_run"),
        (FreeRun::Refused, Some(receipt)) => Err(Problem::gone(receipt.clone())),
        (FreeRun::Refused | FreeRun::Misdelivered, _) => Err(problem),
    }
}

/// Does for the handler what the paywall would have done.
async fn run_handler(incoming: Incoming<'_>, key: Key, record: &Record) -> FreeRun {
    let Some(guard) = &incoming.endpoint.guard else { return FreeRun::Refused };
    let (mut request, receipt) = (incoming.request(), record.receipt());
    ask_for_the_whole(&mut request, record);
    let (extensions, settled) = (request.extensions_mut(), receipt.and_then(|receipt| receipt.decode()));
    extensions.insert(Purchase { key, payer: record.payer(), signals: incoming.signals.clone() });
    guard.facilitator.prepare_request(extensions, settled.as_ref().filter(|_| record.settled_first()));
    if let Some(receipt) = settled {
        extensions.insert(receipt);
    }
    if incoming.payment.may_lack_receipt {
        extensions.insert(MayLackReceipt);
    }
    match incoming.paywall.run_free(request).await {
        FreeRun::Ran(outcome) => FreeRun::Ran(outcome.map(|mut response| {
            ReceiptHeader::strip(response.headers_mut());
            guard.facilitator.finish_response(response.headers_mut());
            receipt.inspect(|receipt| receipt.add_to(response.headers_mut()));
            response
        })),
        other => other,
    }
}

/// The response is stored for every later retry, so this one must not narrow it to a 206, a 304 or
/// the end of a stream.
pub(crate) fn ask_for_the_whole(request: &mut Request, record: &Record) {
    request.headers_mut().remove("last-event-id");
    if !record.fingerprint().lists_range() {
        request.headers_mut().remove(header::RANGE);
    }
    if request.method().is_safe() {
        request.headers_mut().remove(header::IF_NONE_MATCH);
        request.headers_mut().remove(header::IF_MODIFIED_SINCE);
    }
}
