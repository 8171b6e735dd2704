//! The stored bytes. Each kind has versions of its own. A value is written in the lowest version
//! that can hold it, so that older replicas read as much as they can.

mod frame;
mod line;
mod v1;
mod v2;

use bytes::Bytes;

use self::frame::Kind;
pub(crate) use self::frame::{Unreadable, is_journal};
use super::{
    binding::Binding,
    lifetimes::Lifetimes,
    line::Line,
    purchase::{Notes, Record},
    response::{Object, ResponseHead, SavedResponse},
};

impl Record {
    pub(crate) fn encode(&self) -> Bytes {
        let purchase = v1::Purchase::from(self);
        // Version 3 is laid out as version 2, whose readers would take a listed call for a conflict.
        let version = if self.fingerprint().lists_call() { 3 } else { 2 };
        if version == 2 && self.notes == Notes::default() && self.books.is_none() {
            frame::seal(Kind::Purchase, 1, &purchase, &[])
        } else {
            frame::seal(Kind::Purchase, version, &(purchase, v2::Appendix::from(self)), &[])
        }
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, Unreadable> {
        let Some(version @ (2 | 3)) = frame::version(bytes) else {
            return frame::open_whole::<v1::Purchase>(Kind::Purchase, 1, bytes).map(Self::from);
        };
        let (purchase, appendix) =
            frame::open_whole::<(v1::Purchase, v2::Appendix)>(Kind::Purchase, version, bytes)?;
        Ok(appendix.added_to(purchase.into()))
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

impl Line {
    pub(crate) fn encode(&self) -> Bytes {
        frame::seal(Kind::Line, 1, &line::StoredLine::from(self), &[])
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, Unreadable> {
        frame::open_whole::<line::StoredLine>(Kind::Line, 1, bytes).map(Self::from)
    }
}

impl ResponseHead<'_> {
    pub(crate) fn encode(self, body: &[u8]) -> Bytes {
        frame::seal(Kind::Response, 1, &v1::Head::new(self), body)
    }

    pub(crate) fn encode_pointing_to(self, object: &Object) -> Bytes {
        frame::seal(Kind::Response, 2, &(v1::Head::new(self), v2::Pointer::from(object)), &[])
    }
}

impl SavedResponse {
    pub(crate) fn decode(bytes: &Bytes) -> Result<Self, Unreadable> {
        if frame::version(bytes) != Some(2) {
            let (head, data) = frame::open::<v1::Head>(Kind::Response, 1, bytes)?;
            return head.with_body(bytes.slice_ref(data)).ok_or(Unreadable::Corrupt);
        }
        let (head, pointer) = frame::open_whole::<(v1::Head, v2::Pointer)>(Kind::Response, 2, bytes)?;
        Ok(Self { object: Some(pointer.into()), ..head.with_body(Bytes::new()).ok_or(Unreadable::Corrupt)? })
    }
}
