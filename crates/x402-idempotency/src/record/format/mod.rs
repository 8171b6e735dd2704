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
    purchase::Record,
    response::{HeaderFilter, SavedResponse},
};
use crate::base::BufferedBody;

impl Record {
    pub(crate) fn encode(&self) -> Bytes {
        frame::seal(Kind::Purchase, 1, &v1::Purchase::from(self), &[])
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, Unreadable> {
        let frame = frame::open(Kind::Purchase, bytes)?;
        match frame.version {
            1 => frame.whole::<v1::Purchase>().map(Self::from),
            later => Err(Unreadable::UnknownVersion(later)),
        }
    }
}

impl Binding {
    pub(crate) fn encode(self) -> Bytes {
        frame::seal(Kind::Binding, 1, &v1::Bound::from(self), &[])
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, Unreadable> {
        let frame = frame::open(Kind::Binding, bytes)?;
        match frame.version {
            1 => frame.whole::<v1::Bound>().map(Self::from),
            later => Err(Unreadable::UnknownVersion(later)),
        }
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
        let frame = frame::open(Kind::Response, bytes)?;
        match frame.version {
            1 => {
                let (head, data) = frame.with_tail::<v1::ResponseHead>()?;
                head.with_body(bytes.slice_ref(data)).ok_or(Unreadable::Corrupt)
            }
            later => Err(Unreadable::UnknownVersion(later)),
        }
    }
}
