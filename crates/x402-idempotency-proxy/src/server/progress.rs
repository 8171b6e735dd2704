//! Sees whether a request is waiting for its peer, and keeps its slots whenever it is not.

use std::{
    pin::Pin,
    sync::{Arc, Mutex},
    task::{Context, Poll, ready},
};

use axum::body::{Body, HttpBody};
use bytes::Bytes;
use hyper::body::{Frame, Incoming, SizeHint};
use tokio_util::sync::CancellationToken;

use super::limit::{Limit, Slot, Working};
use crate::lock::lock;

#[derive(Clone)]
pub(super) struct Progress(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    slots: Vec<Arc<Slot>>,
    /// `None` while its body is arriving, or its peer has yet to take a part of an unpaid answer.
    working: Option<Vec<Working>>,
    /// It is here so that it can be dropped while the server is not asking for it.
    answer: Option<Body>,
}

impl Progress {
    pub(super) fn on(connection: Arc<Slot>) -> Self {
        Self(Arc::new(Mutex::new(State { slots: vec![connection], working: None, answer: None })))
    }

    pub(super) async fn take_slot_in(&self, limit: &Limit) -> CancellationToken {
        let slot = limit.acquire().await;
        let (must_close, progress) = (slot.must_close.clone(), Arc::downgrade(&self.0));
        let closing = must_close.clone();
        tokio::spawn(async move {
            closing.cancelled().await;
            let Some(progress) = progress.upgrade() else { return };
            let _dropped_outside_the_lock = std::mem::take(&mut *lock(&progress));
        });
        let mut state = lock(&self.0);
        state.working.iter_mut().for_each(|working| working.push(slot.work()));
        state.slots.push(slot);
        must_close
    }

    pub(super) fn watch(&self, body: Incoming) -> Body {
        if body.is_end_stream() {
            self.begin_work();
            return Body::empty();
        }
        Body::new(Upload { body, progress: Arc::downgrade(&self.0) })
    }

    /// A paid answer keeps its slots until it ends.
    pub(super) fn answer_with(self, body: Body, is_paid: bool) -> Body {
        self.begin_work();
        let mut state = lock(&self.0);
        state.slots.iter().filter(|_| is_paid).for_each(|slot| slot.note_sale());
        state.answer = Some(body);
        drop(state);
        Body::new(Answer { progress: self, is_paid })
    }

    fn begin_work(&self) {
        let State { slots, working, .. } = &mut *lock(&self.0);
        working.get_or_insert_with(|| slots.iter().map(Slot::work).collect());
    }
}

struct Upload {
    body: Incoming,
    /// The app may hold on to a body after its buyer has left.
    progress: std::sync::Weak<Mutex<State>>,
}

impl HttpBody for Upload {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, hyper::Error>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        if frame.is_none() || self.body.is_end_stream() {
            self.progress.upgrade().inspect(|state| Progress(state.clone()).begin_work());
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

struct Answer {
    progress: Progress,
    is_paid: bool,
}

impl HttpBody for Answer {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        self.progress.begin_work();
        let Some(mut answer) = lock(&self.progress.0).answer.take() else {
            return Poll::Ready(Some(Err(axum::Error::new("it gave way to another request"))));
        };
        // Not under the lock, since it may read the request's body.
        let polled = Pin::new(&mut answer).poll_frame(cx);
        let mut state = lock(&self.progress.0);
        state.answer = Some(answer);
        if polled.is_ready() && !self.is_paid {
            state.working = None;
        }
        polled
    }

    fn is_end_stream(&self) -> bool {
        lock(&self.progress.0).answer.as_ref().is_some_and(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        lock(&self.progress.0).answer.as_ref().map(Body::size_hint).unwrap_or_default()
    }
}
