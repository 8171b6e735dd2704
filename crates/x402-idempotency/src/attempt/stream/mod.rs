//! A body that reaches the buyer as it is produced, and is copied on the way.
//!
//! A task reads the handler's body, so the copy goes on if the buyer hangs up or reads slowly.

mod queue;

use std::sync::Arc;

use axum::body::Body;
use bytes::Bytes;
use http::{HeaderMap, StatusCode, header::CONTENT_LENGTH, response::Parts};
use http_body::{Body as _, Frame};
use http_body_util::BodyExt;
use tokio::time::Instant;

use self::queue::Queue;
use super::{endpoint::Endpoint, owner::Attempt};
use crate::{
    base::{BodyBuffer, Permit, data_len},
    engine::{Kept, Lease},
    record::SavedResponse,
};

/// Room in the queue for the overhead of its frames, beyond the longest body that is stored.
const QUEUE_SLACK: usize = 256 * 1024;

/// A server takes a frame whole, so a long one would count as handed over before much of it was sent.
const MAX_FRAME_BYTES: usize = 64 * 1024;

pub(super) fn relay(attempt: &Attempt<'_>, head: &Parts, source: Body) -> Body {
    let Attempt { endpoint, lease, .. } = attempt;
    let length = source.size_hint().exact();
    let (queue, relayed) = Queue::new(length);
    let announced = head.headers.get(CONTENT_LENGTH).and_then(|value| value.to_str().ok()?.parse().ok());
    let may_fit = source.size_hint().lower() <= endpoint.route.max_response_bytes as u64;
    let permit = Permit::of(&endpoint.context.limits.response_bytes, 0).filter(|_| may_fit);
    let pump = Pump {
        endpoint: Arc::clone(endpoint),
        source,
        expected: announced.or(length),
        length: 0,
        copy: permit.map(|permit| (BodyBuffer::default(), permit)),
        queue,
        abandoned: None,
    };
    endpoint.context.spawn(pump.run(lease.clone(), head.status, head.headers.clone()));
    relayed
}

/// The body will not reach its end.
struct CutOff;

struct Pump {
    endpoint: Arc<Endpoint>,
    source: Body,
    expected: Option<u64>,
    /// How many bytes the source has given.
    length: u64,
    /// `None` once the body has outgrown its limit or the budget.
    copy: Option<(BodyBuffer, Permit)>,
    queue: Queue,
    /// Counts this among the attempts whose buyers have left.
    abandoned: Option<Permit>,
}

impl Pump {
    async fn run(mut self, lease: Lease, status: StatusCode, headers: HeaderMap) {
        let deadline = Instant::now() + self.endpoint.route.deadline;
        // Side by side, so that the first chunk does not wait for the store.
        let pumping = async {
            tokio::join!(biased; self.pump(status, &headers), lease.write_paid()).0.unwrap_or(Kept::Owed)
        };
        let kept = lease.working(pumping).await.unwrap_or(Kept::Owed);
        let is_whole = matches!(kept, Kept::Response(_));
        drop(self.source);
        _ = lease.finish(kept).await;
        if is_whole {
            self.queue.end();
        }
        self.queue.close(deadline);
    }

    async fn pump(&mut self, status: StatusCode, headers: &HeaderMap) -> Result<Kept, CutOff> {
        while let Some(mut frame) = self.next_frame().await? {
            self.length += data_len(&frame) as u64;
            self.copy_frame(&frame);
            while let Some(data) = frame.data_mut().filter(|data| data.len() > MAX_FRAME_BYTES) {
                self.forward(Frame::data(data.split_to(MAX_FRAME_BYTES))).await?;
            }
            self.forward(frame).await?;
        }
        if self.expected.is_some_and(|expected| expected != self.length) {
            return Err(CutOff);
        }
        if let Some((copy, _)) = &mut self.copy {
            let whole = std::mem::take(copy).finish();
            return Ok(Kept::Response(SavedResponse::encode(
                status,
                headers,
                &whole,
                &self.endpoint.route.filter,
            )));
        }
        self.queue.end();
        self.queue.drained_to(0).await.then_some(Kept::Nothing).ok_or(CutOff)
    }

    async fn next_frame(&mut self) -> Result<Option<Frame<Bytes>>, CutOff> {
        // A source that is always ready must not starve the renewals.
        tokio::task::coop::consume_budget().await;
        // A server drops a body of known length at its last byte, and that is no hang-up.
        let is_wanted = self.copy.is_some() || self.expected == Some(self.length);
        loop {
            tokio::select! {
                biased;
                frame = self.source.frame() => return frame.transpose().map_err(|error| {
                    tracing::warn!(error = ?error.to_string(), "a paid response broke off");
                    CutOff
                }),
                () = self.queue.abandoned(), if self.abandoned.is_none() || !is_wanted => {}
            }
            self.abandoned = self.endpoint.context.limits.count_abandoned();
            if !is_wanted {
                return Err(CutOff);
            }
        }
    }

    fn copy_frame(&mut self, frame: &Frame<Bytes>) {
        let Some((copy, permit)) = &mut self.copy else { return };
        let length = data_len(frame);
        if length <= self.endpoint.route.max_response_bytes - copy.len() && permit.grow(length) {
            copy.push(frame);
        } else {
            self.copy = None;
        }
    }

    async fn forward(&mut self, frame: Frame<Bytes>) -> Result<(), CutOff> {
        if frame.data_ref().is_some_and(Bytes::is_empty) {
            return Ok(());
        }
        // While there is a copy to finish, the buyer's pace does not set the handler's. Slow readers
        // get only half of the budget for that, so that they cannot keep others' responses from being stored.
        let Endpoint { route, context, .. } = &*self.endpoint;
        let budget = &context.limits.response_bytes;
        let may_lead = self.copy.is_some() && budget.used() < budget.limit() / 2;
        let permit = may_lead.then(|| Permit::of(budget, queue::cost(&frame))).flatten();
        let lead = if permit.is_some() { route.max_response_bytes.saturating_add(QUEUE_SLACK) } else { 0 };
        self.queue.drained_to(lead).await;
        if self.queue.push(frame, permit) || self.copy.is_some() { Ok(()) } else { Err(CutOff) }
    }
}
