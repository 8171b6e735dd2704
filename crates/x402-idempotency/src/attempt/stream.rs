//! A body that reaches the buyer as it is produced, and is copied on the way.
//!
//! A task reads the handler's body, so the copy goes on if the buyer hangs up or reads slowly.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use axum::body::Body;
use bytes::Bytes;
use http::{HeaderMap, StatusCode, header::CONTENT_LENGTH, response::Parts};
use http_body::{Body as _, Frame, SizeHint};
use http_body_util::BodyExt;
use tokio::sync::{mpsc, watch};

use super::Attempt;
use crate::{
    body::{Gathering, Whole, data_len},
    budget::Share,
    layer::Endpoint,
    lease::Lease,
    record::{Delivery, SavedResponse},
};

/// What a queued frame costs beside its data.
const FRAME_OVERHEAD: usize = 128;

/// Room in the queue for that overhead, beyond the longest body that is stored.
const QUEUE_SLACK: usize = 256 * 1024;

pub(super) fn relay(attempt: &Attempt<'_>, head: &Parts, source: Body) -> Body {
    let Attempt { endpoint, lease, .. } = attempt;
    let (pieces, queue) = mpsc::unbounded_channel();
    let (taken, progress) = watch::channel(0);
    let length = source.size_hint().exact();
    let announced = head.headers.get(CONTENT_LENGTH).and_then(|value| value.to_str().ok()?.parse().ok());
    let may_fit = source.size_hint().lower() <= endpoint.rules.max_response_bytes as u64;
    let share = Share::of(&endpoint.shared.response_bytes, 0).filter(|_| may_fit);
    let pump = Pump {
        endpoint: Arc::clone(endpoint),
        source,
        expected: announced.or(length),
        copy: share.map(|share| (Gathering::default(), share)),
        pieces,
        queued: 0,
        taken: progress,
    };
    endpoint.shared.spawn(pump.run(lease.clone(), head.status, head.headers.clone()));
    Body::new(Relayed { queue, taken, remaining: length, ended: false })
}

enum Piece {
    Frame(Frame<Bytes>),
    /// Without it, the end of the queue means that the body was cut off.
    End,
}

struct Pump {
    endpoint: Arc<Endpoint>,
    source: Body,
    expected: Option<u64>,
    /// `None` once the body has outgrown its limit or the budget.
    copy: Option<(Gathering, Share)>,
    pieces: mpsc::UnboundedSender<Piece>,
    /// The cost of all frames queued so far, and of those that the server has taken.
    queued: u64,
    taken: watch::Receiver<u64>,
}

impl Pump {
    async fn run(mut self, lease: Lease, status: StatusCode, headers: HeaderMap) {
        // Side by side, so that the first chunk does not wait for the store.
        let pumping = async { tokio::join!(biased; self.pump(), lease.write_paid()).0 };
        let response = match lease.working(pumping).await {
            Ok(Ok(whole)) => Ok(SavedResponse::encode(status, &headers, &whole, &self.endpoint.rules.filter)),
            Ok(Err(delivery)) => Err(delivery),
            Err(_) => Err(Delivery::Owed),
        };
        let is_whole = response.is_ok();
        drop(self.source);
        _ = lease.finish(response).await;
        if is_whole {
            _ = self.pieces.send(Piece::End);
        }
    }

    /// The copy, or else what became of a body that has none.
    async fn pump(&mut self) -> Result<Whole, Delivery> {
        let mut length = 0;
        while let Some(frame) = self.next_frame().await? {
            length += data_len(&frame) as u64;
            self.copy_frame(&frame);
            self.forward(frame).await?;
        }
        if self.expected.is_some_and(|expected| expected != length) {
            return Err(Delivery::Owed);
        }
        if let Some((copy, _)) = &mut self.copy {
            return Ok(std::mem::take(copy).finish());
        }
        _ = self.pieces.send(Piece::End);
        let queued = self.queued;
        let handed_over = self.taken.wait_for(|taken| *taken == queued).await.is_ok();
        Err(if handed_over { Delivery::NotKept } else { Delivery::Owed })
    }

    async fn next_frame(&mut self) -> Result<Option<Frame<Bytes>>, Delivery> {
        // A source that is always ready must not starve the renewals.
        tokio::task::coop::consume_budget().await;
        // A server drops a body of known length at its last byte, and that is no hang-up.
        let is_wanted = self.copy.is_some() || self.expected.is_some();
        tokio::select! {
            biased;
            frame = self.source.frame() => frame.transpose().map_err(|error| {
                tracing::warn!(error = ?error.to_string(), "a paid response broke off");
                Delivery::Owed
            }),
            () = self.pieces.closed(), if !is_wanted => Err(Delivery::Owed),
        }
    }

    fn copy_frame(&mut self, frame: &Frame<Bytes>) {
        let Some((copy, share)) = &mut self.copy else { return };
        let length = data_len(frame);
        // Twice: once in the copy, and once in the queue of a slow reader.
        if length <= self.endpoint.rules.max_response_bytes - copy.len()
            && share.grow(length.saturating_mul(2))
        {
            copy.push(frame);
        } else {
            self.copy = None;
        }
    }

    async fn forward(&mut self, frame: Frame<Bytes>) -> Result<(), Delivery> {
        if frame.data_ref().is_some_and(Bytes::is_empty) {
            return Ok(());
        }
        // While there is a copy to finish, the buyer's pace does not set the handler's.
        let lead = match self.copy {
            Some(_) => self.endpoint.rules.max_response_bytes.saturating_add(QUEUE_SLACK) as u64,
            None => 0,
        };
        let queued = self.queued;
        _ = self.taken.wait_for(|taken| queued - taken <= lead).await;
        self.queued += cost(&frame);
        match self.pieces.send(Piece::Frame(frame)) {
            Err(_) if self.copy.is_none() => Err(Delivery::Owed),
            _ => Ok(()),
        }
    }
}

fn cost(frame: &Frame<Bytes>) -> u64 {
    (data_len(frame) + FRAME_OVERHEAD) as u64
}

/// The buyer's end.
struct Relayed {
    queue: mpsc::UnboundedReceiver<Piece>,
    taken: watch::Sender<u64>,
    remaining: Option<u64>,
    ended: bool,
}

impl http_body::Body for Relayed {
    type Data = Bytes;
    type Error = &'static str;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        if self.ended {
            return Poll::Ready(None);
        }
        let piece = ready!(self.queue.poll_recv(cx));
        self.ended = !matches!(piece, Some(Piece::Frame(_)));
        Poll::Ready(match piece {
            Some(Piece::Frame(frame)) => {
                self.taken.send_modify(|taken| *taken += cost(&frame));
                self.remaining =
                    self.remaining.map(|remaining| remaining.saturating_sub(data_len(&frame) as u64));
                Some(Ok(frame))
            }
            Some(Piece::End) => None,
            None => Some(Err("the response was cut off")),
        })
    }

    fn size_hint(&self) -> SizeHint {
        self.remaining.map_or_else(SizeHint::default, SizeHint::with_exact)
    }
}
