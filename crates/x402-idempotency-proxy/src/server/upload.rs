//! Sees when a request stops waiting for its peer, and from then on keeps its seats.

use std::{
    pin::Pin,
    sync::{Arc, Mutex},
    task::{Context, Poll, ready},
};

use axum::body::{Body, HttpBody};
use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Frame, Incoming, SizeHint};

use super::room::{Room, Seat, Working};
use crate::lock;

#[derive(Clone)]
pub(super) struct Progress(Arc<Mutex<State>>);

struct State {
    seats: Vec<Arc<Seat>>,
    /// `None` while its body is arriving.
    working: Option<Vec<Working>>,
}

impl Progress {
    pub(super) fn on(connection: Arc<Seat>) -> Self {
        Self(Arc::new(Mutex::new(State { seats: vec![connection], working: None })))
    }

    pub(super) async fn take_seat_in(&self, room: &Room) -> Arc<Seat> {
        let seat = room.enter().await;
        let mut state = lock(&self.0);
        state.working.iter_mut().for_each(|working| working.push(seat.work()));
        state.seats.push(seat.clone());
        seat
    }

    pub(super) fn watch(&self, body: Incoming) -> Body {
        if body.is_end_stream() {
            self.begin_work();
            return Body::empty();
        }
        Body::new(Upload { body, progress: Arc::downgrade(&self.0) })
    }

    /// The seats are kept until this body ends.
    pub(super) fn answer_with(self, body: Body) -> Body {
        self.begin_work();
        Body::new(body.map_err(move |error| {
            let _until_the_body_ends = &self;
            error
        }))
    }

    fn begin_work(&self) {
        let State { seats, working } = &mut *lock(&self.0);
        working.get_or_insert_with(|| seats.iter().map(Seat::work).collect());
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
