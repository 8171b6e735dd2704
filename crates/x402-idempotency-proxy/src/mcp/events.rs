//! The buyer's side of a paid call: whatever the app says on the way, and then the guard's answer.

use axum::{
    body::Body,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures_util::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use http::{HeaderMap, HeaderValue, header::CONTENT_TYPE};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use crate::server::MayBePaid;

const EVENTS: &str = "text/event-stream";
const EVENT_START: &str = "event: message\ndata: ";

/// An event that comes before the reply, with the headers of its stream.
pub(super) struct Interim {
    pub(super) headers: HeaderMap,
    pub(super) event: Bytes,
}

/// It gives `None` if the call was cancelled.
type Answering = AbortOnDropHandle<Option<Response>>;

enum Next {
    Interim(Interim),
    Answer(Option<Response>),
}

/// The guard's answer as it is, unless an event comes first. Then the answer is the last event.
pub(super) async fn follow(
    id: Bytes,
    mut interim: mpsc::Receiver<Interim>,
    mut answering: Answering,
) -> Response {
    let Interim { headers, event } = match next(&mut interim, &mut answering).await {
        Next::Interim(first) => first,
        Next::Answer(answer) => return answer.unwrap_or_else(|| [(CONTENT_TYPE, EVENTS)].into_response()),
    };
    let rest = stream::unfold(Some((id, interim, answering)), async |state| {
        let (id, mut interim, mut answering) = state?;
        Some(match next(&mut interim, &mut answering).await {
            Next::Interim(Interim { event, .. }) => (only(event), Some((id, interim, answering))),
            Next::Answer(answer) => (as_event(&id, answer?), None),
        })
    });
    let mut response = Response::new(Body::from_stream(only(event).chain(rest.flatten())));
    *response.headers_mut() = headers;
    response.extensions_mut().insert(MayBePaid);
    response.headers_mut().insert("x-accel-buffering", HeaderValue::from_static("no"));
    response
}

async fn next(interim: &mut mpsc::Receiver<Interim>, answering: &mut Answering) -> Next {
    tokio::select! {
        biased;
        Some(event) = interim.recv() => Next::Interim(event),
        answer = answering => Next::Answer(answer.ok().flatten()),
    }
}

type Chunks = BoxStream<'static, Result<Bytes, axum::Error>>;

fn only(chunk: impl Into<Bytes>) -> Chunks {
    stream::iter([Ok(chunk.into())]).boxed()
}

fn as_event(id: &[u8], answer: Response) -> Chunks {
    let (head, body) = answer.into_parts();
    if !head.status.is_success() {
        let (id, status) = (String::from_utf8_lossy(id), head.status.as_u16());
        let error = format!(r#"{{"code":-32603,"message":"The server answered with status {status}."}}"#);
        return only(event(&format!(r#"{{"jsonrpc":"2.0","id":{id},"error":{error}}}"#)));
    }
    if is_events(&head.headers) {
        return body.into_data_stream().boxed();
    }
    // In JSON a line can end only where a space would do.
    let one_line = |chunk: Bytes| {
        chunk.iter().map(|&byte| if matches!(byte, b'\r' | b'\n') { b' ' } else { byte }).collect()
    };
    only(EVENT_START).chain(body.into_data_stream().map_ok(one_line)).chain(only("\n\n")).boxed()
}

pub(super) fn event(message: &str) -> Bytes {
    format!("{EVENT_START}{}\n\n", message.replace('\n', "\ndata: ")).into()
}

pub(super) fn is_events(headers: &HeaderMap) -> bool {
    let start = headers.get(CONTENT_TYPE).and_then(|value| value.as_bytes().get(..EVENTS.len()));
    start.is_some_and(|start| start.eq_ignore_ascii_case(EVENTS.as_bytes()))
}
