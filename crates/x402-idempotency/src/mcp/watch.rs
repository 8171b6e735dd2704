//! Sees whether a response to a call is a result, which its status does not say.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use async_trait::async_trait;
use axum::{body::Body, extract::Request, response::Response};
use bytes::Bytes;
use http_body::{Frame, SizeHint};

use super::scan::{Framing, Scanner};
use crate::{
    base::{Signals, body},
    engine::{FreeRun, Outcome, Paywall},
};

pub(crate) const SESSION: &str = "mcp-session-id";

/// Watches the responses to one call. It is in the extensions of that call's request.
#[derive(Clone)]
pub(crate) struct ReplyWatch {
    pub(crate) signals: Signals,
    /// Whether the call is in a session. If not, its reply may open one.
    pub(crate) has_session: bool,
}

impl ReplyWatch {
    /// Marks the response as failed if its reply is an error, or if its events end with no reply.
    ///
    /// Events are ended at the reply. A client hangs up once it has that, and must not count as unserved.
    pub(crate) fn apply(&self, mut response: Response) -> Response {
        // It is then not stored. A retry can come in another session, which must not take this one for its own.
        if let Some(session) = response.headers_mut().get_mut(SESSION).filter(|_| self.has_session) {
            session.set_sensitive(true);
        }
        let Some(framing) = Framing::of(response.headers()) else { return response };
        let has_length = body::announced_length(response.headers(), response.body()).is_some();
        let (scanner, signals) = (Scanner::new(framing), self.signals.clone());
        response.map(|source| Body::new(Watched { source, framing, has_length, scanner, signals }))
    }
}

/// A paywall whose responses are replies to a call.
pub(crate) struct WatchedPaywall(pub(crate) Arc<dyn Paywall>, pub(crate) ReplyWatch);

#[async_trait]
impl Paywall for WatchedPaywall {
    async fn sell(&self, mut request: Request) -> Outcome {
        request.extensions_mut().insert(self.1.clone());
        self.0.sell(request).await.map(|response| self.1.apply(response))
    }

    async fn run_free(&self, request: Request) -> FreeRun {
        match self.0.run_free(request).await {
            FreeRun::Ran(outcome) => FreeRun::Ran(outcome.map(|response| self.1.apply(response))),
            other => other,
        }
    }

    fn is_inside_app(&self) -> bool {
        self.0.is_inside_app()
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
