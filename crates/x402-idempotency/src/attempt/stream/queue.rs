//! The frames that a buyer has yet to read.

use std::{
    pin::Pin,
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
    task::{Context, Poll, ready},
};

use axum::body::Body;
use bytes::Bytes;
use http_body::{Frame, SizeHint};
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, timeout_at},
};

use crate::base::{Permit, data_len};

/// What a queued frame costs beside its data.
const FRAME_OVERHEAD: usize = 128;

pub(super) fn cost(frame: &Frame<Bytes>) -> usize {
    data_len(frame) + FRAME_OVERHEAD
}

enum Piece {
    /// The permit is given back when the frame leaves the queue.
    Frame(Frame<Bytes>, Option<Permit>),
    /// Without it, the end of the queue means that the body was cut off.
    End,
}

/// Behind a lock, so that it can be emptied when the buyer has stopped reading.
type Backlog = Mutex<mpsc::UnboundedReceiver<Piece>>;

/// The producer's end.
pub(super) struct Queue {
    pieces: mpsc::UnboundedSender<Piece>,
    backlog: Weak<Backlog>,
    /// The cost of all frames queued so far, and of those that the server has taken.
    queued: u64,
    taken: watch::Receiver<u64>,
}

impl Queue {
    /// With the buyer's end, which is a body of `length`.
    pub(super) fn new(length: Option<u64>) -> (Self, Body) {
        let (pieces, backlog) = mpsc::unbounded_channel();
        let backlog = Arc::new(Mutex::new(backlog));
        let (progress, taken) = watch::channel(0);
        let queue = Self { pieces, backlog: Arc::downgrade(&backlog), queued: 0, taken };
        (queue, Body::new(Relayed { backlog, taken: progress, remaining: length, ended: false }))
    }

    /// `false` if the buyer has gone.
    pub(super) fn push(&mut self, frame: Frame<Bytes>, permit: Option<Permit>) -> bool {
        self.queued += cost(&frame) as u64;
        self.pieces.send(Piece::Frame(frame, permit)).is_ok()
    }

    /// Says that the body is whole.
    pub(super) fn end(&self) {
        _ = self.pieces.send(Piece::End);
    }

    /// Waits until the unread frames cost at most `lead`. `false` if the buyer went first.
    pub(super) async fn drained_to(&mut self, lead: usize) -> bool {
        self.taken.wait_for(|taken| self.queued - taken <= lead as u64).await.is_ok()
    }

    /// Waits until the buyer has gone.
    pub(super) async fn abandoned(&self) {
        self.pieces.closed().await;
    }

    /// Adds no more. What is still unread at `deadline` is dropped, so that a buyer who never reads
    /// cannot keep its share of the budget.
    pub(super) fn close(self, deadline: Instant) {
        let Self { backlog, queued, mut taken, .. } = self;
        if *taken.borrow() == queued || backlog.strong_count() == 0 {
            return;
        }
        // Shutdown does not wait for this: it ends with the connection, and writes nothing.
        tokio::spawn(async move {
            if timeout_at(deadline, taken.wait_for(|taken| *taken == queued)).await.is_err()
                && let Some(backlog) = backlog.upgrade()
            {
                let mut backlog = lock(&backlog);
                while backlog.try_recv().is_ok() {}
            }
        });
    }
}

fn lock(backlog: &Backlog) -> MutexGuard<'_, mpsc::UnboundedReceiver<Piece>> {
    backlog.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The buyer's end.
struct Relayed {
    backlog: Arc<Backlog>,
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
        let piece = ready!(lock(&self.backlog).poll_recv(cx));
        self.ended = !matches!(piece, Some(Piece::Frame(..)));
        Poll::Ready(match piece {
            Some(Piece::Frame(frame, _permit)) => {
                self.taken.send_modify(|taken| *taken += cost(&frame) as u64);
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
