//! Stores a response that the buyer may have, and sends it.

use axum::{body::Body, response::Response};
use http::{HeaderValue, StatusCode, header::CONTENT_LENGTH, response::Parts};
use http_body::Body as _;

use super::{owner::Attempt, stream::relay};
use crate::{
    base::{Permit, body, telemetry},
    engine::{Charged, Problem, Recorded},
    protocol::CACHE,
    record::{Delivery, Paid, Record, SavedResponse},
    store::Entry,
};

impl Attempt<'_> {
    pub(super) async fn deliver(
        &self,
        mut head: Parts,
        mut body: Body,
        outcome: &'static str,
    ) -> Result<Response, Problem> {
        let route = &self.endpoint.route;
        if self.is_head || matches!(head.status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED) {
            // The server would never read this body, and it would count as owed.
            if let Some(length) = body.size_hint().exact().filter(|length| self.is_head && *length > 0) {
                head.headers.entry(CONTENT_LENGTH).or_insert(length.into());
            }
            body = Body::empty();
        }
        let body = match body::reserve(&body, route.max_response_bytes, &self.endpoint.context.response_bytes)
        {
            Some(permit) => match self.store_whole(&head, body, permit).await? {
                Ok(body) => body,
                Err(first_stored) => return Ok(first_stored),
            },
            None => relay(self, &head, body),
        };
        head.headers.insert(CACHE, HeaderValue::from_static("MISS"));
        telemetry::outcome(outcome);
        Ok(Response::from_parts(head, body))
    }

    /// Delivers a response that did not come through the paywall.
    pub(super) async fn deliver_with_receipt(
        &self,
        response: Response,
        outcome: &'static str,
    ) -> Result<Response, Problem> {
        let (mut head, body) = response.into_parts();
        self.lease
            .with_record(|record| record.paid().map(|paid| paid.receipt.add_to(&mut head.headers)))
            .await;
        self.deliver(head, body, outcome).await
    }

    /// Ends an attempt that has no response to give.
    pub(super) async fn leave_owed(&self) -> Problem {
        _ = self.lease.finish(Err(Delivery::Owed)).await;
        match self.lease.with_record(|record| record.paid().map(|paid| paid.receipt.clone())).await {
            Some(_) if self.endpoint.protection.is_some() => Problem::in_progress(Charged::Settled),
            Some(receipt) => Problem::gone(receipt),
            None => Problem::unresolved(),
        }
    }

    /// The body to send, or else the response that another owner stored first.
    async fn store_whole(
        &self,
        head: &Parts,
        body: Body,
        _permit: Permit,
    ) -> Result<Result<Body, Response>, Problem> {
        let Ok(Ok(whole)) = self.lease.working(body::read(body)).await else {
            return Err(Box::pin(self.leave_owed()).await);
        };
        // An upgraded connection cannot be replayed.
        let saved = match head.status.is_informational() {
            true => Err(Delivery::NotKept),
            false => {
                Ok(SavedResponse::encode(head.status, &head.headers, &whole, &self.endpoint.route.filter))
            }
        };
        // The buyer has paid, so a failed write holds nothing back.
        match self.lease.finish(saved).await {
            Ok(Recorded::Theirs(entry)) => {
                Ok(replay_entry(&entry).map_or_else(|| Ok(whole.into_body()), Err))
            }
            _ => Ok(Ok(whole.into_body())),
        }
    }
}

pub(crate) fn replay(saved: SavedResponse, paid: Option<&Paid>) -> Response {
    let mut response = Response::from(saved);
    if let Some(paid) = paid {
        paid.receipt.add_to(response.headers_mut());
    }
    response.headers_mut().insert(CACHE, HeaderValue::from_static("HIT"));
    telemetry::outcome("replayed");
    response
}

fn replay_entry(entry: &Entry) -> Option<Response> {
    let record = Record::decode(entry.record()).ok()?;
    Some(replay(SavedResponse::decode(entry.response()?).ok()?, record.paid()))
}

impl From<SavedResponse> for Response {
    fn from(saved: SavedResponse) -> Self {
        let mut response = Self::new(saved.body.into_body());
        (*response.status_mut(), *response.headers_mut()) = (saved.status, saved.headers);
        response
    }
}
