//! Sees whether a response to a call is a result, which its status does not say.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use axum::{body::Body, response::Response};
use bytes::Bytes;
use http::{StatusCode, response::Parts};
use http_body::{Frame, SizeHint};

use super::scan::{Framing, Scanner};
use crate::base::{Signals, body};

pub(crate) const SESSION: &str = "mcp-session-id";

/// Marks the response to a call as failed if its reply is an error, or if its events end with no reply.
///
/// Events are ended at the reply. A client hangs up once it has that, and must not count as unserved.
pub(crate) fn watch(mut response: Response, signals: &Signals) -> Response {
    // It is then not stored. A retry can come in another session, which must not take this one for its own.
    if let Some(session) = response.headers_mut().get_mut(SESSION).filter(|_| signals.has_session()) {
        session.set_sensitive(true);
    }
    let Some(framing) = signals.call_id().and_then(|_| Framing::of(response.headers())) else {
        return response;
    };
    let has_length = body::announced_length(response.headers(), response.body()).is_some();
    response.map(|source| {
        let (scanner, signals) = (Scanner::new(framing), signals.clone());
        Body::new(Watched { source, framing, has_length, scanner, signals })
    })
}

#[derive(Clone)]
struct OwnStatus(StatusCode);

/// Gives a failed reply an error status for as long as it is in the paywall, which then does not charge for it.
pub(crate) fn show_failure(head: &mut Parts) {
    head.extensions.insert(OwnStatus(head.status));
    head.status = StatusCode::INTERNAL_SERVER_ERROR;
}

pub(crate) fn restore_status(response: &mut Response) {
    if let Some(OwnStatus(status)) = response.extensions_mut().remove() {
        *response.status_mut() = status;
    }
}

struct Watched {
    source: Body,
    framing: Framing,
    has_length: bool,
    scanner: Scanner,
    signals: Signals,
}

impl http_body::Body for Watched {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        if self.is_end_stream() {
            return Poll::Ready(None);
        }
        let frame = ready!(Pin::new(&mut self.source).poll_frame(cx));
        if let Some(data) = frame.iter().flatten().find_map(Frame::data_ref) {
            data.iter().for_each(|byte| _ = self.scanner.step(*byte));
        }
        let lacks_reply = frame.is_none() && self.framing == Framing::Events && !self.scanner.has_replied;
        if self.scanner.has_failed || lacks_reply {
            self.signals.fail();
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.scanner.has_replied && !self.has_length
    }

    fn size_hint(&self) -> SizeHint {
        self.source.size_hint()
    }
}
