//! Takes in a request's body, within the limits, before anything is claimed.

use axum::body::Body;
use http::HeaderMap;
use http_body::Body as _;
use http_body_util::BodyExt;

use crate::{
    attempt::Endpoint,
    base::{Gathering, Share, Whole, data_len, within},
    engine::Problem,
    fingerprint::{Content, Part, TooDeep},
    protocol::{InvalidPayment, Payment},
};

pub(super) struct Intake {
    pub(super) content: Content,
    /// To give to the handler.
    pub(super) body: Body,
    _share: Option<Share>,
}

pub(super) async fn read(
    endpoint: &Endpoint,
    payment: &Payment<'_>,
    headers: &HeaderMap,
    body: Body,
) -> Result<Intake, Problem> {
    if endpoint.protection.is_some() && !payment.settles_once() {
        return Err(Problem::unsupported(InvalidPayment::FLOW));
    }
    if body.is_end_stream() || endpoint.rules.fingerprint.left_out.contains(&Part::Body) {
        return Ok(Intake { content: Content::default(), body, _share: None });
    }
    let reading = Box::pin(within(endpoint.rules.body_timeout, buffer(endpoint, body)));
    let (whole, share) = reading.await.ok_or_else(Problem::body_incomplete)??;
    let content = Content::of(headers, &whole.data).map_err(|TooDeep| Problem::body_too_deep())?;
    Ok(Intake { content, body: whole.into_body(), _share: Some(share) })
}

async fn buffer(endpoint: &Endpoint, mut body: Body) -> Result<(Whole, Share), Problem> {
    let limit = endpoint.rules.max_request_bytes;
    if body.size_hint().lower() > limit as u64 {
        return Err(Problem::body_too_large(limit));
    }
    // The budget is taken as bytes arrive, so that announcing a long body costs others nothing.
    let mut share = Share::of(&endpoint.shared.request_bytes, 0).ok_or_else(Problem::overloaded)?;
    let mut gathering = Gathering::default();
    while let Some(frame) = body.frame().await {
        // Empty frames reach no limit, so the timeout needs its turn.
        tokio::task::coop::consume_budget().await;
        let frame = frame.map_err(|_| Problem::body_incomplete())?;
        if data_len(&frame) > limit - gathering.len() {
            return Err(Problem::body_too_large(limit));
        }
        if !share.grow(data_len(&frame)) {
            return Err(Problem::overloaded());
        }
        gathering.push(&frame);
    }
    Ok((gathering.finish(), share))
}
