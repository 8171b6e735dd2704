//! Takes in a request's body, within the limits, before anything is claimed.

use axum::body::Body;
use bytes::Bytes;
use http::HeaderMap;
use http_body::Body as _;
use http_body_util::BodyExt;
use tokio::{task::spawn_blocking, time::timeout};

use crate::{
    attempt::{Endpoint, Mode},
    base::{BodyBuffer, BufferedBody, Permit, data_len},
    engine::Problem,
    fingerprint::{Content, Part, TooDeep},
    protocol::{InvalidPayment, Payment},
};

/// A longer body is fingerprinted on another thread, since that can hold up a runtime's for milliseconds.
const MAX_INLINE_BYTES: usize = 16 * 1024;

/// A request's body, held whole.
#[derive(Default)]
pub(super) struct RequestBody {
    pub(super) whole: BufferedBody,
    pub(super) content: Content,
    _permit: Option<Permit>,
}

/// `None`, with `body` left as it is, if nothing needs it. One that is left out of the fingerprint is read
/// only if it `is_needed`.
pub(super) async fn read(
    endpoint: &Endpoint,
    payment: &Payment<'_>,
    headers: &HeaderMap,
    body: &mut Body,
    is_needed: bool,
) -> Result<Option<RequestBody>, Problem> {
    if matches!(endpoint.mode, Mode::Guarded(_)) && !payment.settles_once() {
        return Err(Problem::unsupported(InvalidPayment::FLOW));
    }
    if body.is_end_stream() || (endpoint.route.fingerprint.left_out.contains(&Part::Body) && !is_needed) {
        return Ok(None);
    }
    let reading = timeout(endpoint.route.body_timeout, read_whole(endpoint, body));
    let (whole, permit) = reading.await.map_err(|_| Problem::body_incomplete())??;
    let fingerprinting = timeout(endpoint.route.body_timeout, content_of(endpoint, headers, &whole.data));
    let content = fingerprinting.await.map_err(|_| Problem::overloaded())??;
    Ok(Some(RequestBody { whole, content, _permit: Some(permit) }))
}

async fn content_of(endpoint: &Endpoint, headers: &HeaderMap, data: &Bytes) -> Result<Content, Problem> {
    let content = if data.len() <= MAX_INLINE_BYTES {
        Content::of(headers, data)
    } else {
        let turn = endpoint.context.limits.fingerprinting.clone().acquire_owned().await;
        let (headers, data) = (headers.clone(), data.clone());
        let working = spawn_blocking(move || {
            let _turn = turn;
            Content::of(&headers, &data)
        });
        working.await.map_err(|_| Problem::overloaded())?
    };
    content.map_err(|TooDeep| Problem::body_too_deep())
}

async fn read_whole(endpoint: &Endpoint, body: &mut Body) -> Result<(BufferedBody, Permit), Problem> {
    let limit = endpoint.route.max_request_bytes;
    if body.size_hint().lower() > limit as u64 {
        return Err(Problem::body_too_large(limit));
    }
    // The budget is taken as bytes arrive, so that announcing a long body costs others nothing.
    let mut permit = Permit::of(&endpoint.context.limits.request_bytes, 0).ok_or_else(Problem::overloaded)?;
    let mut buffer = BodyBuffer::default();
    while let Some(frame) = body.frame().await {
        // Empty frames reach no limit, so the timeout needs its turn.
        tokio::task::coop::consume_budget().await;
        let frame = frame.map_err(|_| Problem::body_incomplete())?;
        if data_len(&frame) > limit - buffer.len() {
            return Err(Problem::body_too_large(limit));
        }
        if !permit.grow(data_len(&frame)) {
            return Err(Problem::overloaded());
        }
        buffer.push(&frame);
    }
    Ok((buffer.finish(), permit))
}
