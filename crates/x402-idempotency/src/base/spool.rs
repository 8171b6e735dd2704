//! A body that one task writes, and that several readers take at their own pace.

use std::sync::Arc;

use axum::body::Body;
use bytes::{Buf, Bytes, BytesMut};
use futures_util::stream;
use http::HeaderMap;
use http_body::Frame;
use http_body_util::StreamBody;
use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};

use super::{
    body::frame_length,
    budget::{Budget, Permit},
};

#[derive(Clone, Default)]
pub(crate) struct Spool {
    tape: watch::Sender<Tape>,
    /// How far the quickest reader has got.
    furthest: watch::Sender<u64>,
}

#[derive(Default)]
struct Tape {
    /// The body from `start` on.
    data: BytesMut,
    start: u64,
    /// How far readers may go.
    shown: u64,
    /// Covers what is kept, apart from the newest frame.
    permit: Option<Permit>,
    end: Option<End>,
}

#[derive(Clone)]
enum End {
    /// With its trailers.
    Whole(Option<HeaderMap>),
    CutOff,
}

impl Tape {
    fn len(&self) -> u64 {
        self.start + self.data.len() as u64
    }

    fn frame_at(&self, offset: u64) -> Option<Bytes> {
        let from = usize::try_from(offset.checked_sub(self.start)?).ok()?;
        let length = frame_length(self.shown.checked_sub(offset)?);
        self.data.get(from..from + length).filter(|data| !data.is_empty()).map(Bytes::copy_from_slice)
    }
}

impl Spool {
    /// Makes room to keep `bytes` more. `false` if the budget has none.
    pub(crate) fn reserve(&self, budget: &Arc<Budget>, bytes: usize) -> bool {
        let mut has_room = false;
        self.tape.send_if_modified(|tape| {
            tape.permit = tape.permit.take().or_else(|| Permit::of(budget, 0));
            has_room = tape.permit.as_mut().is_some_and(|permit| permit.grow(bytes));
            false
        });
        has_room
    }

    /// Adds data. If it `is_last`, readers get it only with the [end](Self::end).
    pub(crate) fn push(&self, data: &[u8], is_last: bool) {
        self.tape.send_modify(|tape| {
            tape.data.extend_from_slice(data);
            tape.shown = if is_last { tape.shown } else { tape.len() };
        });
    }

    /// Waits until the quickest reader has had everything, and drops what there is no room to keep for
    /// slower ones. A reader that needed it is cut off.
    pub(crate) async fn wind_on(&self) {
        let (shown, mut furthest) = (self.tape.borrow().shown, self.furthest.subscribe());
        tokio::select! {
            biased;
            _ = furthest.wait_for(|furthest| *furthest >= shown) => {}
            () = self.deserted() => {}
        }
        let has_company = self.tape.receiver_count() > 1;
        self.tape.send_modify(|tape| {
            if !has_company && tape.permit.take().is_some() {
                (tape.start, tape.data) = (tape.len(), BytesMut::new());
            }
            let dropped = tape.data.len().saturating_sub(tape.permit.as_ref().map_or(0, Permit::amount));
            tape.data.advance(dropped);
            tape.start += dropped as u64;
        });
    }

    pub(crate) fn end(&self, trailers: Option<HeaderMap>) {
        self.tape.send_modify(|tape| (tape.shown, tape.end) = (tape.len(), Some(End::Whole(trailers))));
    }

    /// Drops everything, and ends each reader in an error.
    pub(crate) fn cut_off(&self) {
        self.tape.send_replace(Tape { end: Some(End::CutOff), ..Tape::default() });
    }

    /// Adds no more, and cuts the body off unless it has ended. What is unread moves to `budget` if that
    /// has room, and is dropped at `deadline`, so that a buyer who never reads cannot keep it.
    pub(crate) fn close(self, budget: &Arc<Budget>, deadline: Instant) {
        self.tape.send_modify(|tape| {
            tape.end.get_or_insert(End::CutOff);
            tape.permit = Permit::of(budget, tape.data.len()).or(tape.permit.take());
        });
        if self.has_readers() {
            // Shutdown does not wait for this: it ends with the connections, and writes nothing.
            tokio::spawn(async move {
                _ = timeout_at(deadline, self.deserted()).await;
                self.cut_off();
            });
        }
    }

    /// Reads what is kept, which is the whole body until it is [wound on](Self::wind_on).
    pub(crate) fn with_data<T>(&self, read: impl FnOnce(&[u8]) -> T) -> T {
        read(&self.tape.borrow().data)
    }

    /// Whether there is data, and a reader has had all of it so far.
    pub(crate) fn is_all_taken(&self) -> bool {
        let length = self.tape.borrow().len();
        length > 0 && *self.furthest.borrow() == length
    }

    /// Says later whether a reader has had this many bytes.
    pub(crate) fn has_given(&self, bytes: u64) -> impl Fn() -> bool + use<> {
        let furthest = self.furthest.subscribe();
        move || bytes > 0 && *furthest.borrow() == bytes
    }

    pub(crate) fn has_readers(&self) -> bool {
        !self.tape.is_closed()
    }

    pub(crate) async fn deserted(&self) {
        self.tape.closed().await;
    }

    /// The body from its first byte.
    pub(crate) fn reader(&self) -> Body {
        let reading = Some((self.tape.subscribe(), self.furthest.clone(), 0));
        Body::new(StreamBody::new(stream::unfold(reading, async |reading| {
            let (mut tape, furthest, offset) = reading?;
            let (data, end) = {
                let tape = tape.wait_for(|tape| tape.shown > offset || tape.end.is_some()).await.ok();
                tape.map_or((None, None), |tape| {
                    (tape.frame_at(offset), tape.end.clone().filter(|_| tape.len() == offset))
                })
            };
            match (data, end) {
                (Some(data), _) => {
                    let offset = offset + data.len() as u64;
                    furthest.send_modify(|furthest| *furthest = offset.max(*furthest));
                    Some((Ok(Frame::data(data)), Some((tape, furthest, offset))))
                }
                (None, Some(End::Whole(trailers))) => Some((Ok(Frame::trailers(trailers?)), None)),
                (None, _) => Some((Err("the response was cut off"), None)),
            }
        })))
    }
}
