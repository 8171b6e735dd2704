//! The stored bytes. Each kind has versions of its own. All are read, and the latest is written.

mod frame;
mod line;
mod v1;
mod v2;
mod v4;

pub(crate) use self::frame::{Unreadable, is_journal};

use bytes::Bytes;

use self::frame::Holds;
use super::{
    binding::Binding,
    lifetimes::Lifetimes,
    line::Line,
    problem::Problem,
    record::Record,
    response::{Object, ResponseHead, SavedResponse},
};

impl Record {
    pub(crate) fn encode(&self) -> Bytes {
        let stored = (v1::Purchase::from(self), v2::Appendix::from(self), v4::Appendix::from(self));
        frame::seal(Holds::Purchase, 4, &stored, &[])
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, Unreadable> {
        match frame::version(bytes) {
            Some(4) => {
                let (purchase, appendix, callers): (v1::Purchase, v2::Appendix, v4::Appendix) =
                    frame::open_whole(Holds::Purchase, 4, bytes)?;
                Ok(callers.added_to(appendix.added_to(purchase.into())))
            }
            // Version 3 is laid out as version 2.
            Some(version @ (2 | 3)) => {
                let (purchase, appendix): (v1::Purchase, v2::Appendix) =
                    frame::open_whole(Holds::Purchase, version, bytes)?;
                Ok(appendix.added_to(purchase.into()))
            }
            _ => frame::open_whole::<v1::Purchase>(Holds::Purchase, 1, bytes).map(Self::from),
        }
    }
}

impl Binding {
    pub(crate) fn encode(self) -> Bytes {
        frame::seal(Holds::Binding, 1, &v1::Bound::from(self), &[])
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, Unreadable> {
        frame::open_whole::<v1::Bound>(Holds::Binding, 1, bytes).map(Self::from)
    }
}

impl Lifetimes {
    pub(crate) fn encode(self) -> Bytes {
        frame::seal(Holds::Lifetimes, 1, &v1::NotedTtls(self.0), &[])
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, Unreadable> {
        frame::open_whole::<v1::NotedTtls>(Holds::Lifetimes, 1, bytes).map(|noted| Self(noted.0))
    }
}

impl Line {
    pub(crate) fn encode(&self) -> Bytes {
        frame::seal(Holds::Line, 2, &(line::StoredLine::from(self), line::Callers::of(self)), &[])
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, Unreadable> {
        if frame::version(bytes) != Some(2) {
            return frame::open_whole::<line::StoredLine>(Holds::Line, 1, bytes).map(Self::from);
        }
        let (line, callers): (line::StoredLine, line::Callers) = frame::open_whole(Holds::Line, 2, bytes)?;
        callers.added_to(line.into()).ok_or(Unreadable::Corrupt)
    }
}

impl ResponseHead<'_> {
    pub(crate) fn encode(self, body: &[u8]) -> Bytes {
        self.seal(None, body)
    }

    pub(crate) fn encode_pointing_to(self, object: &Object) -> Bytes {
        self.seal(Some(object.into()), &[])
    }

    fn seal(self, pointer: Option<v2::Pointer<'_>>, body: &[u8]) -> Bytes {
        frame::seal(
            Holds::Response,
            3,
            &(v1::Head::new(self), v4::MadeFor::from(self.audience()), pointer),
            body,
        )
    }
}

impl SavedResponse {
    pub(crate) fn decode(bytes: &Bytes) -> Result<Self, Unreadable> {
        type Parts<'a> = (v1::Head<'a>, Option<v4::MadeFor>, Option<v2::Pointer<'a>>, &'a [u8]);

        let (head, made_for, pointer, data): Parts<'_> = match frame::version(bytes) {
            Some(3) => frame::open(Holds::Response, 3, bytes)
                .map(|((head, made_for, pointer), data)| (head, Some(made_for), pointer, data))?,
            Some(2) => frame::open_whole(Holds::Response, 2, bytes)
                .map(|(head, pointer)| (head, None, Some(pointer), &[][..]))?,
            _ => frame::open(Holds::Response, 1, bytes).map(|(head, data)| (head, None, None, data))?,
        };
        let saved = head.with_body(bytes.slice_ref(data)).ok_or(Unreadable::Corrupt)?;
        Ok(Self { object: pointer.map(Object::from), audience: made_for.map(Into::into), ..saved })
    }
}

impl From<Unreadable> for Problem {
    fn from(cause: Unreadable) -> Self {
        tracing::error!(%cause, "a stored record cannot be read");
        Self::unreadable_record()
    }
}
