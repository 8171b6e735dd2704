//! Stores a response that the buyer may have, and sends it.

use axum::{body::Body, response::Response};
use http::{HeaderValue, StatusCode, header::CONTENT_LENGTH};
use http_body::Body as _;

use super::{
    endpoint::{Endpoint, Mode},
    owner::Attempt,
    stream::relay,
};
use crate::{
    base::{body, telemetry},
    engine::{Kept, Problem, Recorded},
    protocol::{CACHE, ReceiptHeader},
    record::{Charged, Record, SavedResponse},
    store::Entry,
};

impl Attempt<'_> {
    pub(super) async fn deliver(
        &self,
        response: Response,
        outcome: &'static str,
    ) -> Result<Response, Problem> {
        let Endpoint { context, route, .. } = &**self.endpoint;
        let (mut head, mut body) = response.into_parts();
        if self.is_head || matches!(head.status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED) {
            // The server would never read this body, and it would count as owed.
            if let Some(length) = body.size_hint().exact().filter(|length| self.is_head && *length > 0) {
                head.headers.entry(CONTENT_LENGTH).or_insert(length.into());
            }
            body = Body::empty();
        }
        if let Some(_permit) = body::reserve(&body, route.max_response_bytes, &context.limits.response_bytes)
        {
            let Ok(Ok(whole)) = self.lease.working(body::read(body)).await else {
                return Err(self.leave_owed().await);
            };
            let kept = match head.status.is_informational() {
                // An upgraded connection cannot be replayed.
                true => Kept::Nothing,
                false => {
                    Kept::Response(SavedResponse::encode(head.status, &head.headers, &whole, &route.filter))
                }
            };
            // The buyer has paid, so a failed write holds nothing back.
            if let Ok(Recorded::Theirs(entry)) = self.lease.finish(kept).await
                && let Some(stored_first) = replay_entry(&entry)
            {
                return Ok(stored_first);
            }
            body = whole.into_body();
        } else {
            body = relay(self, &head, body);
        }
        head.headers.insert(CACHE, HeaderValue::from_static("MISS"));
        telemetry::outcome(outcome);
        Ok(Response::from_parts(head, body))
    }

    /// Delivers a response that did not come through the paywall.
    pub(super) async fn deliver_with_receipt(
        &self,
        mut response: Response,
        outcome: &'static str,
    ) -> Result<Response, Problem> {
        if let Some(receipt) = self.receipt().await {
            receipt.add_to(response.headers_mut());
        }
        self.deliver(response, outcome).await
    }

    /// Ends an attempt that has no response to give.
    pub(super) async fn leave_owed(&self) -> Problem {
        _ = self.lease.finish(Kept::Owed).await;
        match (self.receipt().await, &self.endpoint.mode) {
            (Some(_), Mode::Guarded(_)) => Problem::in_progress(Charged::Settled),
            (Some(receipt), Mode::Plain) => Problem::gone(receipt),
            (None, _) => Problem::unresolved(),
        }
    }

    async fn receipt(&self) -> Option<ReceiptHeader> {
        self.lease.with_record(|record| record.receipt().cloned()).await
    }
}

pub(crate) fn replay(saved: SavedResponse, record: &Record) -> Response {
    let mut response = Response::from(saved);
    if let Some(receipt) = record.receipt() {
        receipt.add_to(response.headers_mut());
    }
    response.headers_mut().insert(CACHE, HeaderValue::from_static("HIT"));
    telemetry::outcome("replayed");
    response
}

fn replay_entry(entry: &Entry) -> Option<Response> {
    Some(replay(SavedResponse::decode(entry.response()?).ok()?, &Record::decode(entry.record()).ok()?))
}
