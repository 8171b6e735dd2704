//! Bodies held whole in memory.

use std::{convert::Infallible, sync::Arc};

use axum::body::Body;
use bytes::{Bytes, BytesMut};
use futures_util::stream;
use http::{
    HeaderMap,
    header::{CONTENT_ENCODING, CONTENT_LENGTH},
};
use http_body::{Body as _, Frame};
use http_body_util::{BodyExt, StreamBody};

use super::budget::{Budget, Permit};

/// A server takes a frame whole, so a longer one would count as sent before much of it was.
pub(crate) const MAX_FRAME_BYTES: usize = 64 * 1024;

/// How much of a body's end may be on its way when that counts as taken.
const TAIL_BYTES: usize = 4 * 1024;

/// The length of the next frame, of the `left` bytes that there are to give. The last two are short, since a server
/// takes a frame before it has sent it, and over HTTP/2 before it has sent the one before.
pub(crate) fn frame_length(left: u64) -> usize {
    let left = usize::try_from(left).unwrap_or(usize::MAX);
    if left > 2 * TAIL_BYTES { (left - 2 * TAIL_BYTES).min(MAX_FRAME_BYTES) } else { left.min(TAIL_BYTES) }
}

#[derive(Clone, Default)]
pub(crate) struct BufferedBody {
    pub(crate) data: Bytes,
    pub(crate) trailers: Option<Box<HeaderMap>>,
}

impl BufferedBody {
    pub(crate) fn into_body(self) -> Body {
        match self.trailers {
            None if self.data.is_empty() => Body::empty(),
            None => self.data.into(),
            // Of unknown length on purpose: HTTP/1.1 sends trailers only after chunks.
            Some(trailers) => {
                let frames = [Frame::data(self.data), Frame::trailers(*trailers)];
                Body::new(StreamBody::new(stream::iter(frames.map(Ok::<_, Infallible>))))
            }
        }
    }
}

/// Gathers frames into one allocation, since a tiny frame can pin a large read buffer.
#[derive(Default)]
pub(crate) struct BodyBuffer {
    data: BytesMut,
    trailers: Option<Box<HeaderMap>>,
}

impl BodyBuffer {
    pub(crate) fn push(&mut self, frame: &Frame<Bytes>) {
        match frame.data_ref() {
            Some(data) => self.data.extend_from_slice(data),
            None => self.trailers = frame.trailers_ref().cloned().map(Box::new),
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.data.len()
    }

    pub(crate) fn finish(self) -> BufferedBody {
        BufferedBody { data: self.data.freeze(), trailers: self.trailers }
    }
}

pub(crate) fn data_len(frame: &Frame<Bytes>) -> usize {
    frame.data_ref().map_or(0, Bytes::len)
}

/// The length that a body or its headers announce.
pub(crate) fn announced_length(headers: &HeaderMap, body: &Body) -> Option<u64> {
    body.size_hint().exact().or_else(|| headers.get(CONTENT_LENGTH)?.to_str().ok()?.parse().ok())
}

/// Whether the body's length is known, and within `limit`.
pub(crate) fn fits(body: &Body, limit: usize) -> bool {
    body.size_hint().exact().is_some_and(|length| length <= limit as u64)
}

/// Room in the budget for a body that [`fits`].
pub(crate) fn reserve(body: &Body, limit: usize, budget: &Arc<Budget>) -> Option<Permit> {
    let length = usize::try_from(body.size_hint().exact()?).ok()?;
    if length <= limit { Permit::of(budget, length) } else { None }
}

/// Reads a body that [`fits`]. One that turns out longer or shorter than it said is an error.
pub(crate) async fn read(mut body: Body) -> Result<BufferedBody, axum::Error> {
    let promised = body.size_hint().lower();
    let mut buffer = BodyBuffer::default();
    while buffer.len() as u64 <= promised
        && let Some(frame) = body.frame().await
    {
        buffer.push(&frame?);
    }
    if buffer.len() as u64 != promised {
        return Err(axum::Error::new("the body is not of the length that it announced"));
    }
    Ok(buffer.finish())
}

/// Counts long `data` against the budget until its last holder lets go, since a buyer can read
/// as slowly as it likes. Short data costs no more than its connection. `false` if there is no room.
pub(crate) fn count_while_held(data: &mut Bytes, budget: &Arc<Budget>) -> bool {
    struct Counted(Bytes, #[expect(dead_code, reason = "held to be dropped")] Permit);

    impl AsRef<[u8]> for Counted {
        fn as_ref(&self) -> &[u8] {
            &self.0
        }
    }

    if data.len() > 64 * 1024 {
        let Some(permit) = Permit::of(budget, data.len()) else { return false };
        *data = Bytes::from_owner(Counted(std::mem::take(data), permit));
    }
    true
}

pub(crate) fn is_encoded(headers: &HeaderMap) -> bool {
    let mut encodings = headers.get_all(CONTENT_ENCODING).iter();
    encodings.any(|name| !name.as_bytes().eq_ignore_ascii_case(b"identity"))
}
