//! A free run: the handler is called directly, for a purchase that is paid.

use axum::{extract::Request, response::Response};
use http::header;
use tower::ServiceExt;

use super::{deliver::pass_failure, endpoint::Protection, owner::Attempt};
use crate::{
    engine::{Problem, Recipient},
    protocol::ReceiptHeader,
    record::Record,
    wire::Purchase,
};

pub(crate) async fn free_run(
    attempt: Attempt<'_>,
    protection: &Protection,
    mut request: Request,
) -> Result<Response, Problem> {
    let Attempt { lease, .. } = &attempt;
    let record = lease.with_record(|record| record.clone()).await;
    let receipt = record.receipt();
    request.extensions_mut().insert(Purchase {
        key: lease.key,
        payer: record.payer(),
        signals: attempt.signals.clone(),
    });
    ask_for_the_whole(&mut request, record.fingerprint().lists_range());
    let settled = receipt.filter(|_| record.settled_first()).and_then(|receipt| receipt.decode());
    protection.guard.facilitator.prepare_request(request.extensions_mut(), settled.as_ref());

    let ended = lease.working(protection.handler.clone().oneshot(request)).await;
    let response = ended.ok().map(|Ok(mut response)| {
        ReceiptHeader::strip(response.headers_mut());
        protection.guard.facilitator.finish_response(response.headers_mut());
        receipt.inspect(|receipt| receipt.add_to(response.headers_mut()));
        response
    });
    let is_accepted = response.as_ref().is_some_and(|response| record.accepts_free_run(response.status()));
    // From here on the run either shows goods and counts, or is given back. A stranger's one answer is
    // counted apart, so that it takes nothing from the buyer.
    let is_stranger = attempt.recipient == Some(Recipient::Stranger);
    if !(is_stranger && is_accepted) {
        lease.with_record(Record::accept_free_run).await;
    }
    if is_stranger {
        lease.with_record(|record| record.set_resent(is_accepted)).await;
    }
    match response {
        Some(response) if is_accepted => attempt.deliver(response, "free_run").await,
        Some(response) => pass_failure(response, attempt.leave_owed().await, "free_run"),
        None => Err(attempt.leave_owed().await),
    }
}

/// The response is stored for every later retry, so this one must not narrow it to a 206, a 304 or
/// the end of a stream.
fn ask_for_the_whole(request: &mut Request, range_was_bought: bool) {
    request.headers_mut().remove("last-event-id");
    if !range_was_bought {
        request.headers_mut().remove(header::RANGE);
    }
    if request.method().is_safe() {
        request.headers_mut().remove(header::IF_NONE_MATCH);
        request.headers_mut().remove(header::IF_MODIFIED_SINCE);
    }
}
