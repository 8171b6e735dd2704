//! A path that is an MCP endpoint.
//!
//! A tool's paywall takes its payment from the call and gives its answer in the reply, all under status 200. So a
//! call is read before the guard sees it, and the app has not answered until its reply has come.

mod answers;
mod cancellations;
mod events;
mod reply;
mod screen;

use std::{sync::Arc, time::Duration};

use axum::{body::Body, extract::Request, response::Response};
use bytes::Bytes;
use futures_util::StreamExt;
use http::HeaderValue;
use tokio::{
    sync::{Notify, OwnedSemaphorePermit, Semaphore},
    task::spawn_blocking,
    time::{Instant, timeout},
};
use tokio_util::task::AbortOnDropHandle;
use x402_idempotency::{Refusal, headers::PAYMENT_SIGNATURE};

pub(crate) use self::reply::{Relay, member};
use self::{answers::AnswerRoom, cancellations::Cancellations};
use crate::{
    app::headers::has_payment,
    failure::{bad_request, refused_unread},
};

/// Of all the messages that are held at once.
const MAX_HELD_BYTES: usize = 256 << 20;
/// A message this short is outside that, so that a few long ones cannot end everybody's session.
const SHORT_BYTES: usize = 64 * 1024;
/// A long message that has been arriving for this long gives way to one that finds no room.
const GRACE: Duration = Duration::from_secs(1);

/// How long a message may be, and how long it may take to arrive.
#[derive(Clone, Copy)]
pub(crate) struct Intake {
    pub(crate) max_bytes: usize,
    pub(crate) timeout: Duration,
}

pub(crate) struct Mcp {
    room: Arc<Semaphore>,
    is_full: Notify,
    answers: AnswerRoom,
    cancellations: Arc<Cancellations>,
}

impl Mcp {
    pub(crate) fn new() -> Self {
        Self {
            room: Arc::new(Semaphore::new(MAX_HELD_BYTES)),
            is_full: Notify::new(),
            answers: AnswerRoom::new(),
            cancellations: Arc::default(),
        }
    }

    /// Answers a `POST`. `guarded` is the path's service.
    pub(crate) async fn answer<F>(
        &self,
        request: Request,
        intake: Intake,
        guarded: impl FnOnce(Request) -> F + Send + 'static,
    ) -> Response
    where
        F: Future<Output = Response> + Send,
    {
        let (head, body) = request.into_parts();
        let (message, _room) = match timeout(intake.timeout, self.take_in(body, intake.max_bytes)).await {
            Ok(Ok(taken)) => taken,
            Ok(Err(refusal)) => return refused_unread(refusal, intake.max_bytes),
            Err(_) => return refused_unread(Refusal::BodyIncomplete, intake.max_bytes),
        };
        if let Err(advice) = screen::check_encoding(&head.headers) {
            return bad_request(advice);
        }
        let session: Option<HeaderValue> = head.headers.get("mcp-session-id").cloned();
        let mut request = Request::from_parts(head, message.clone().into());
        self.cancellations.note(session.as_ref(), &message);
        let call = match spawn_blocking(move || screen::read(&message)).await {
            Ok(Ok(call)) => call,
            Ok(Err(advice)) => return bad_request(advice),
            Err(_) => return refused_unread(Refusal::Overloaded, intake.max_bytes),
        };
        let Some(call) = call.filter(|call| call.has_payment() || has_payment(request.headers())) else {
            return guarded(request).await;
        };

        let (relay, interim) =
            Relay::new(request.headers().contains_key(PAYMENT_SIGNATURE), self.answers.clone());
        request.extensions_mut().insert(relay);
        let (id, cancellable) =
            (Bytes::copy_from_slice(call.id()), self.cancellations.watch(session, call.id()));
        // A task, so that a buyer that reads slowly holds nothing up. To drop it is to hang up.
        let answering = tokio::spawn(async move {
            cancellable.unless_cancelled(call.send(request, guarded)).await.map(reply::restore_status)
        });
        events::follow(id, interim, AbortOnDropHandle::new(answering)).await
    }

    async fn take_in(
        &self,
        body: Body,
        limit: usize,
    ) -> Result<(Bytes, Option<OwnedSemaphorePermit>), Refusal> {
        if axum::body::HttpBody::size_hint(&body).lower() > limit as u64 {
            return Err(Refusal::BodyTooLarge);
        }
        let (mut chunks, mut message, mut room) = (body.into_data_stream(), Vec::new(), None);
        let began = Instant::now();
        loop {
            let chunk = tokio::select! {
                biased;
                () = self.is_full.notified(), if message.len() > SHORT_BYTES => match began.elapsed() < GRACE {
                    true => continue,
                    false => return Err(Refusal::Overloaded),
                },
                chunk = chunks.next() => chunk,
            };
            let Some(chunk) = chunk else { return Ok((message.into(), room)) };
            let chunk = chunk.map_err(|_| Refusal::BodyIncomplete)?;
            let counted = message.len().max(SHORT_BYTES);
            if message.len() + chunk.len() > limit {
                return Err(Refusal::BodyTooLarge);
            }
            message.extend_from_slice(&chunk);
            let more = u32::try_from(message.len().saturating_sub(counted)).unwrap_or(u32::MAX);
            if self.room.available_permits() < more as usize {
                self.is_full.notify_waiters();
            }
            let taken = timeout(GRACE, self.room.clone().acquire_many_owned(more)).await;
            let mut more = taken.ok().and_then(Result::ok).ok_or(Refusal::Overloaded)?;
            room.take().into_iter().for_each(|held| more.merge(held));
            room = Some(more);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::stream;
    use http::StatusCode;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_message_is_refused_past_each_limit_and_a_short_one_always_has_room() {
        let mcp = Mcp { room: Arc::new(Semaphore::new(0)), ..Mcp::new() };
        let intake = Intake { max_bytes: 2 * SHORT_BYTES, timeout: Duration::from_secs(30) };
        let text = |length: usize| format!("\"{}\"", "x".repeat(length - 2));
        let chunked = |length| Body::from_stream(stream::iter([Ok::<_, axum::Error>(text(length))]));
        for (body, status) in [
            (chunked(SHORT_BYTES), StatusCode::OK),
            (chunked(SHORT_BYTES + 1), StatusCode::SERVICE_UNAVAILABLE),
            (chunked(2 * SHORT_BYTES + 1), StatusCode::PAYLOAD_TOO_LARGE),
            (text(2 * SHORT_BYTES + 1).into(), StatusCode::PAYLOAD_TOO_LARGE),
            (Body::from_stream(stream::pending::<Result<Bytes, axum::Error>>()), StatusCode::REQUEST_TIMEOUT),
        ] {
            let answer = mcp.answer(Request::new(body), intake, async |_| Response::default()).await;
            assert_eq!(answer.status(), status);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_long_message_that_stalls_gives_way_to_one_that_arrives() {
        let mcp = Mcp { room: Arc::new(Semaphore::new(SHORT_BYTES)), ..Mcp::new() };
        let long = || Bytes::from(vec![b' '; 2 * SHORT_BYTES]);
        let stalled =
            Body::from_stream(stream::iter([Ok::<_, axum::Error>(long())]).chain(stream::pending()));
        let later = async {
            tokio::time::sleep(GRACE).await;
            mcp.take_in(long().into(), usize::MAX).await
        };
        let (stalled, later) = tokio::join!(mcp.take_in(stalled, usize::MAX), later);
        assert_eq!((stalled.err(), later.unwrap().0), (Some(Refusal::Overloaded), long()));
    }
}
