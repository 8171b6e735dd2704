//! The stored bytes. Each kind has versions of its own. A value is written in the lowest version
//! that can hold it, so that older replicas read as much as they can.

mod frame;
mod v1;

use bytes::Bytes;
use http::{HeaderMap, StatusCode};

use self::frame::Kind;
pub(crate) use self::frame::{Unreadable, is_journal};
use super::{
    binding::Binding,
    lifetimes::Lifetimes,
    purchase::Record,
    response::{HeaderFilter, SavedResponse},
};
use crate::base::BufferedBody;

impl Record {
    pub(crate) fn encode(&self) -> Bytes {
        frame::seal(Kind::Purchase, 1, &v1::Purchase::from(self), &[])
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, Unreadable> {
        frame::open_whole::<v1::Purchase>(Kind::Purchase, 1, bytes).map(Self::from)
    }
}

impl Binding {
    pub(crate) fn encode(self) -> Bytes {
        frame::seal(Kind::Binding, 1, &v1::Bound::from(self), &[])
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, Unreadable> {
        frame::open_whole::<v1::Bound>(Kind::Binding, 1, bytes).map(Self::from)
    }
}

impl Lifetimes {
    pub(crate) fn encode(self) -> Bytes {
        frame::seal(Kind::Lifetimes, 1, &v1::NotedTtls(self.0), &[])
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, Unreadable> {
        frame::open_whole::<v1::NotedTtls>(Kind::Lifetimes, 1, bytes).map(|noted| Self(noted.0))
    }
}

impl SavedResponse {
    pub(crate) fn encode(
        status: StatusCode,
        headers: &HeaderMap,
        body: &BufferedBody,
        filter: &HeaderFilter,
    ) -> Bytes {
        let head = v1::ResponseHead::new(status, headers, body.trailers.as_deref(), filter);
        frame::seal(Kind::Response, 1, &head, &body.data)
    }

    pub(crate) fn decode(bytes: &Bytes) -> Result<Self, Unreadable> {
        let (head, data) = frame::open::<v1::ResponseHead>(Kind::Response, 1, bytes)?;
        head.with_body(bytes.slice_ref(data)).ok_or(Unreadable::Corrupt)
    }
}
