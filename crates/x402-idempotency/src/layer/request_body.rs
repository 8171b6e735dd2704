//! Takes in a request's body, within the limits, before anything is claimed.

use axum::{body::Body, extract::Request};
use bytes::Bytes;
use http::HeaderMap;
use http_body::Body as _;
use http_body_util::BodyExt;
use tokio::{task::spawn_blocking, time::timeout};

use crate::{
    attempt::{Endpoint, Mode},
    base::{BodyBuffer, BufferedBody, Permit, Signals, body::fits, data_len},
    engine::Problem,
    fingerprint::{Content, Part, TooDeep},
    protocol::{InvalidPayment, Payment},
    rpc::{Call, Envelope, SESSION},
    wire::{ToolCall, wants_tool_errors},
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
    signals: &Signals,
    payment: &Payment<'_>,
    headers: &HeaderMap,
    body: &mut Body,
    is_needed: bool,
) -> Result<Option<RequestBody>, Problem> {
    if matches!(endpoint.mode, Mode::Guarded(_)) && !payment.settles_once() {
        return Err(Problem::unsupported(InvalidPayment::FLOW));
    }
    let is_needed = is_needed || endpoint.route.json_rpc;
    if body.is_end_stream() || (endpoint.route.fingerprint.left_out.contains(&Part::Body) && !is_needed) {
        return Ok(None);
    }
    let (whole, permit) = read_whole(endpoint, body, endpoint.route.max_request_bytes).await?;
    let fingerprinting = timeout(endpoint.route.body_timeout, content_of(endpoint, headers, &whole.data));
    let content = fingerprinting.await.map_err(|_| Problem::overloaded())??;
    if let Some(call) = &content.call {
        signals.note_call(call.id.clone(), headers.contains_key(SESSION));
    }
    Ok(Some(RequestBody { whole, content, _permit: permit }))
}

/// The `id` of an MCP client's `tools/call`, on a route that reads calls. An error status would end its session.
pub(super) async fn mcp_caller(endpoint: &Endpoint, request: &mut Request) -> Result<Option<Bytes>, Problem> {
    if !endpoint.route.json_rpc || !wants_tool_errors(request) {
        return Ok(None);
    }
    let limit = endpoint.route.max_request_bytes.max(ToolCall::MAX_BYTES);
    let data = peek(endpoint, request.body_mut(), limit).await?;
    Ok(Envelope::read(&data).map(|envelope| envelope.id))
}

/// The call that a payment with no identifier is let through for, where the ledger needs its name.
pub(super) async fn peek_call(
    endpoint: &Endpoint,
    headers: &HeaderMap,
    body: &mut Body,
) -> Result<Option<Call>, Problem> {
    let Endpoint { route, context, .. } = endpoint;
    if !(route.json_rpc && context.settings.ledger.is_some() && fits(body, route.max_request_bytes)) {
        return Ok(None);
    }
    let data = peek(endpoint, body, route.max_request_bytes).await?;
    Ok(content_of(endpoint, headers, &data).await.ok().and_then(|content| content.call))
}

/// Reads a body, and puts it back.
async fn peek(endpoint: &Endpoint, body: &mut Body, limit: usize) -> Result<Bytes, Problem> {
    let (whole, _permit) = read_whole(endpoint, body, limit).await?;
    *body = whole.clone().into_body();
    Ok(whole.data)
}

async fn content_of(endpoint: &Endpoint, headers: &HeaderMap, data: &Bytes) -> Result<Content, Problem> {
    let reads_calls = endpoint.route.json_rpc;
    let content = if data.len() <= MAX_INLINE_BYTES {
        Content::of(headers, data, reads_calls)
    } else {
        let turn = endpoint.context.limits.fingerprinting.clone().acquire_owned().await;
        let (headers, data) = (headers.clone(), data.clone());
        let working = spawn_blocking(move || {
            let _turn = turn;
            Content::of(&headers, &data, reads_calls)
        });
        working.await.map_err(|_| Problem::overloaded())?
    };
    content.map_err(|TooDeep| Problem::body_too_deep())
}

async fn read_whole(
    endpoint: &Endpoint,
    body: &mut Body,
    limit: usize,
) -> Result<(BufferedBody, Option<Permit>), Problem> {
    let reading = timeout(endpoint.route.body_timeout, buffer(endpoint, body, limit));
    reading.await.map_err(|_| Problem::body_incomplete())?
}

async fn buffer(
    endpoint: &Endpoint,
    body: &mut Body,
    limit: usize,
) -> Result<(BufferedBody, Option<Permit>), Problem> {
    if body.size_hint().lower() > limit as u64 {
        return Err(Problem::body_too_large(endpoint.route.max_request_bytes));
    }
    // The budget is taken as bytes arrive, so that announcing a long body costs others nothing.
    let mut upload = endpoint.context.limits.uploads.begin();
    let mut buffer = BodyBuffer::default();
    loop {
        let frame = tokio::select! {
            biased;
            () = upload.displaced() => return Err(Problem::overloaded()),
            frame = body.frame() => frame,
        };
        let Some(frame) = frame else { return Ok((buffer.finish(), upload.finish())) };
        // Empty frames reach no limit, so the timeout needs its turn.
        tokio::task::coop::consume_budget().await;
        let frame = frame.map_err(|_| Problem::body_incomplete())?;
        if data_len(&frame) > limit - buffer.len() {
            return Err(Problem::body_too_large(endpoint.route.max_request_bytes));
        }
        if !upload.grow(data_len(&frame)).await {
            return Err(Problem::overloaded());
        }
        buffer.push(&frame);
    }
}
