//! Takes in a request's body, within the limits, before anything is claimed.

use axum::body::Body;
use bytes::Bytes;
use http::HeaderMap;
use http_body::Body as _;
use http_body_util::BodyExt;
use tokio::{task::spawn_blocking, time::timeout};

use crate::{
    base::{BodyBuffer, BufferedBody, Permit, Uploads, data_len, fits, is_encoded},
    engine::{BodyData, Endpoint, RequestBody},
    mcp::Call,
    payment::Name,
    purchase::{Content, Part, Problem, TooDeep},
};

/// A longer body is fingerprinted on another thread, since that can hold up a runtime's for milliseconds.
const MAX_INLINE_BYTES: usize = 16 * 1024;

/// How much of an MCP message is read, whatever the route's limit. A call's `id` can come last, and a refusal needs it.
const MAX_MESSAGE_BYTES: usize = 16 << 20;

/// The body, and the `id` that a reply must have if it is a call. One that nothing needs is left unread.
pub(super) async fn read_body(
    endpoint: &Endpoint,
    name: Option<&Name>,
    headers: &HeaderMap,
    body: Body,
) -> Result<(RequestBody, Option<Bytes>), Problem> {
    let Endpoint { route, context, .. } = endpoint;
    let is_needed = match name {
        Some(Name::Identifier(_)) => route.json_rpc || !route.fingerprint.left_out.contains(&Part::Body),
        // Both the paywall and a free run may need it.
        Some(_) => true,
        // Only the ledger may, for the call's name.
        None => route.json_rpc && context.books.is_some() && fits(&body, route.max_request_bytes),
    };
    let (data, (content, call)) = match is_needed {
        _ if body.is_end_stream() => (BodyData::Held(BufferedBody::default(), None), Default::default()),
        false => (BodyData::Unread(Some(body).into()), Default::default()),
        true => {
            let (whole, permit) =
                read_whole(endpoint, &context.limits.uploads, body, route.max_request_bytes).await?;
            let content = timeout(route.body_timeout, content_of(endpoint, headers, &whole.data)).await;
            let content = content.unwrap_or_else(|_| Err(Problem::overloaded()));
            (
                BodyData::Held(whole, permit),
                if name.is_some() { content? } else { content.unwrap_or_default() },
            )
        }
    };
    let (id, call_name) = call.map(|call: Call| (call.id, call.name)).unzip();
    Ok((RequestBody { data, content, name: call_name }, id.filter(|_| name.is_some())))
}

/// Reads an MCP message, and puts it back. It counts against the limit until the permit is dropped.
pub(super) async fn read_message(
    endpoint: &Endpoint,
    body: &mut Body,
) -> Result<(Bytes, Option<Permit>), Problem> {
    let limit = endpoint.route.max_request_bytes.max(MAX_MESSAGE_BYTES);
    let (whole, permit) =
        read_whole(endpoint, &endpoint.context.limits.messages, std::mem::take(body), limit).await?;
    *body = whole.clone().into_body();
    Ok((whole.data, permit))
}

async fn content_of(
    endpoint: &Endpoint,
    headers: &HeaderMap,
    data: &Bytes,
) -> Result<(Content, Option<Call>), Problem> {
    let reads_calls = endpoint.route.json_rpc && !is_encoded(headers);
    let read = move |headers: &HeaderMap, data: &[u8]| {
        let mut content = Content::of(headers, data).map_err(|TooDeep| Problem::body_too_deep())?;
        let call = reads_calls.then(|| Call::read(data)).flatten();
        content.call = call.as_ref().map(|call| call.digest);
        Ok((content, call))
    };
    if data.len() <= MAX_INLINE_BYTES {
        return read(headers, data);
    }
    let permit = endpoint.context.limits.fingerprinting.clone().acquire_owned().await;
    let (headers, data) = (headers.clone(), data.clone());
    spawn_blocking(move || (read(&headers, &data), permit).0).await.map_err(|_| Problem::overloaded())?
}

async fn read_whole(
    endpoint: &Endpoint,
    room: &Uploads,
    mut body: Body,
    limit: usize,
) -> Result<(BufferedBody, Option<Permit>), Problem> {
    if body.size_hint().lower() > limit as u64 {
        return Err(Problem::body_too_large(limit));
    }
    // The budget is taken as bytes arrive, so that announcing a long body costs others nothing.
    let (mut upload, mut buffer) = (room.begin(), BodyBuffer::default());
    let reading = async move {
        loop {
            let frame = tokio::select! {
                biased;
                () = upload.displaced() => return Err(Problem::overloaded()),
                frame = body.frame() => frame,
            };
            let Some(frame) = frame else { return Ok((buffer.finish(), upload.finish())) };
            // Empty frames reach no limit, so the timeout must get to fire.
            tokio::task::coop::consume_budget().await;
            let frame = frame.map_err(|_| Problem::body_incomplete())?;
            if data_len(&frame) > limit - buffer.len() {
                return Err(Problem::body_too_large(limit));
            }
            if !upload.grow(data_len(&frame)).await {
                return Err(Problem::overloaded());
            }
            buffer.push(&frame);
        }
    };
    timeout(endpoint.route.body_timeout, reading).await.map_err(|_| Problem::body_incomplete())?
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures_util::{StreamExt, stream};

    use super::*;
    use crate::{Idempotency, Refusal, store::MemoryStore};

    const SHORT: usize = 1024;

    fn chunk(length: usize) -> impl futures_util::Stream<Item = Result<Vec<u8>, axum::Error>> {
        stream::iter([Ok(vec![b' '; length])])
    }

    async fn read(room: &Uploads, body: Body) -> Result<usize, Refusal> {
        let endpoint = Idempotency::new(MemoryStore::default()).layer().0;
        let read = read_whole(&endpoint, room, body, 2 * SHORT).await;
        read.map(|(whole, _)| whole.data.len()).map_err(|problem| problem.refusal)
    }

    #[tokio::test(start_paused = true)]
    async fn a_body_is_refused_past_each_limit_and_a_short_one_always_has_room() {
        for (body, expected) in [
            (Body::from_stream(chunk(SHORT)), Ok(SHORT)),
            (Body::from_stream(chunk(SHORT + 1)), Err(Refusal::Overloaded)),
            (Body::from_stream(chunk(2 * SHORT + 1)), Err(Refusal::BodyTooLarge)),
            (vec![b' '; 2 * SHORT + 1].into(), Err(Refusal::BodyTooLarge)),
            (Body::from_stream(chunk(0).chain(stream::pending())), Err(Refusal::BodyIncomplete)),
        ] {
            assert_eq!(read(&Uploads::new(0, SHORT), body).await, expected);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_long_body_that_stalls_gives_way_to_one_that_arrives() {
        let room = Uploads::new(SHORT, SHORT);
        let stalled = read(&room, Body::from_stream(chunk(2 * SHORT).chain(stream::pending())));
        let later = async {
            tokio::time::sleep(Duration::from_secs(1)).await;
            read(&room, Body::from_stream(chunk(2 * SHORT))).await
        };
        assert_eq!(tokio::join!(stalled, later), (Err(Refusal::Overloaded), Ok(2 * SHORT)));
    }
}
