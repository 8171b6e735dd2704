//! A free run: the handler is called directly, for a purchase that is paid.

use axum::{extract::Request, response::Response};
use http::{StatusCode, header};
use tower::ServiceExt;

use super::{endpoint::Protection, owner::Attempt};
use crate::{base::telemetry, engine::Problem, protocol::ReceiptHeader, record::Charged, wire::Purchase};

pub(crate) async fn free_run(
    attempt: Attempt<'_>,
    protection: &Protection,
    mut request: Request,
) -> Result<Response, Problem> {
    let Attempt { lease, .. } = &attempt;
    let record = lease.with_record(|record| record.clone()).await;
    let receipt = record.receipt();
    request.extensions_mut().insert(Purchase { key: lease.key, payer: record.payer() });
    ask_for_the_whole(&mut request, record.fingerprint().lists_range());
    let settled = receipt.filter(|_| record.settled_first()).and_then(|receipt| receipt.decode());
    protection.guard.facilitator.prepare_request(request.extensions_mut(), settled.as_ref());

    let Ok(Ok(mut response)) = lease.working(protection.handler.clone().oneshot(request)).await else {
        lease.drop_lease().await;
        return Err(Problem::in_progress(Charged::Settled));
    };
    ReceiptHeader::strip(response.headers_mut());
    protection.guard.facilitator.finish_response(response.headers_mut());
    if record.accepts_free_run(response.status()) {
        return attempt.deliver_with_receipt(response, "free_run").await;
    }
    lease.drop_lease().await;
    if response.status() == StatusCode::PAYMENT_REQUIRED {
        return Err(Problem::in_progress(Charged::Settled));
    }
    receipt.inspect(|receipt| receipt.add_to(response.headers_mut()));
    telemetry::outcome("free_run");
    Ok(response)
}

/// The response is stored for every later retry, so this one must not narrow it to a 206 or a 304.
fn ask_for_the_whole(request: &mut Request, range_was_bought: bool) {
    if !range_was_bought {
        request.headers_mut().remove(header::RANGE);
    }
    if request.method().is_safe() {
        request.headers_mut().remove(header::IF_NONE_MATCH);
        request.headers_mut().remove(header::IF_MODIFIED_SINCE);
    }
}
