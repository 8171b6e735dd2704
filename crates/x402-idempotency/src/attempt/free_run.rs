//! A free run: the handler is called directly, for a purchase that is paid.

use std::panic::AssertUnwindSafe;

use axum::{body::Body, extract::Request, response::Response};
use futures_util::StreamExt;
use http::header;
use http_body::Body as _;
use http_body_util::{BodyStream, StreamBody};
use tower::ServiceExt;

use super::{
    deliver::{made_now, pass_failure},
    endpoint::{Endpoint, Protection},
    owner::Attempt,
    paywall::NotReached,
    track::track,
};
use crate::{
    base::{Key, Signals},
    engine::{Problem, Refusal},
    ledger::Sale,
    protocol::ReceiptHeader,
    record::{Charged, Record, Showing},
    rpc,
    wire::Purchase,
};

pub(crate) async fn free_run(
    attempt: Attempt<'_>,
    protection: &Protection,
    request: Request,
    is_same_caller: bool,
) -> Result<Response, Problem> {
    let Attempt { lease, signals, .. } = &attempt;
    let record = lease.with_record(|record| record.clone()).await;
    let ended = lease.working(|| run_handler(protection, lease.key, &record, signals, request)).await;
    if ended.as_ref().is_ok_and(is_apps_own) {
        lease.conclude(Showing::Nothing, false).await;
        return ended.map_err(|_| Problem::in_progress(Charged::Settled));
    }
    // From here on the run either shows goods and counts, or is given back.
    lease.with_record(Record::accept_free_run).await;
    match ended {
        Ok(response) if record.accepts_free_run(response.status(), is_same_caller) => {
            attempt.deliver(response, "free_run").await
        }
        Ok(response) if response.extensions().get() == Some(&Refusal::AuthorizationReused) => {
            lease.conclude(Showing::Part, false).await;
            Err(Problem::in_progress(Charged::Settled))
        }
        Ok(response) => {
            let status = response.status();
            lease.with_record(|record| record.note_status(status)).await;
            fail(&record, response, attempt.leave_owed().await)
        }
        Err(_) => Err(attempt.leave_owed().await),
    }
}

/// The one answer for somebody who only sent the payment again. It holds no lease, and is neither stored nor
/// counted, so it cannot delay the buyer or choose what the buyer gets. Only the ledger hears of its delivery.
pub(crate) async fn run_for_stranger(
    endpoint: &Endpoint,
    protection: &Protection,
    (key, record): (Key, &Record),
    signals: &Signals,
    request: Request,
) -> Result<Response, Problem> {
    let mut response = run_handler(protection, key, record, signals, request).await;
    if is_apps_own(&response) {
        return Ok(response);
    }
    if !record.accepts_free_run(response.status(), false) {
        return fail(record, response, Problem::in_progress(Charged::Settled));
    }
    let (context, status) = (endpoint.context.clone(), Some(response.status().as_u16()));
    let sale = Sale { delivered: Some(true), resent: true, status, ..record.sale(key) };
    response.extensions_mut().insert(signals.clone());
    let response = made_now(breaking_on_panic(rpc::watch(response, signals)), "free_run");
    Ok(track(response, signals, move |showing| {
        if showing == Showing::Whole {
            context.book_unrecorded(sale.clone());
        }
        true
    }))
}

fn is_apps_own(response: &Response) -> bool {
    response.extensions().get() == Some(&NotReached::AppAnswered)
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

/// A way in that cannot run the handler at all says so with [`Refusal::ResponseUnavailable`].
fn fail(record: &Record, response: Response, problem: Problem) -> Result<Response, Problem> {
    match record.receipt() {
        Some(receipt) if response.extensions().get() == Some(&Refusal::ResponseUnavailable) => {
            Err(Problem::gone(receipt.clone()))
        }
        _ if response.extensions().get::<Refusal>().is_some() => Err(problem),
        _ => pass_failure(response, problem, "free_run"),
    }
}

/// Does for the handler what the paywall would have done.
async fn run_handler(
    protection: &Protection,
    key: Key,
    record: &Record,
    signals: &Signals,
    mut request: Request,
) -> Response {
    let (facilitator, receipt) = (&protection.guard.facilitator, record.receipt());
    request.extensions_mut().insert(Purchase { key, payer: record.payer(), signals: signals.clone() });
    ask_for_the_whole(&mut request, record);
    let settled = receipt.and_then(|receipt| receipt.decode());
    facilitator
        .prepare_request(request.extensions_mut(), settled.as_ref().filter(|_| record.settled_first()));
    if let Some(receipt) = settled {
        request.extensions_mut().insert(receipt);
    }

    let Ok(mut response) = protection.handler.clone().oneshot(request).await;
    if is_apps_own(&response) {
        return response;
    }
    ReceiptHeader::strip(response.headers_mut());
    facilitator.finish_response(response.headers_mut());
    receipt.inspect(|receipt| receipt.add_to(response.headers_mut()));
    response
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
