//! The stored bytes. Each kind has versions of its own. A record that was read in an earlier version is written in
//! the lowest that can hold it, so that older replicas can go on with it.

mod frame;
mod line;
mod v1;
mod v2;
mod v4;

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
        if let callers = v4::Appendix::from(self)
            && callers != v4::Appendix::default()
        {
            return frame::seal(Kind::Purchase, 4, &(purchase, v2::Appendix::from(self), callers), &[]);
        }
        // Version 3 is laid out as version 2, whose readers would take a listed call for a conflict.
        let version = if self.fingerprint().lists_call() { 3 } else { 2 };
        if version == 2 && self.notes == Notes::default() && self.books.is_none() {
            frame::seal(Kind::Purchase, 1, &purchase, &[])
        } else {
            frame::seal(Kind::Purchase, version, &(purchase, v2::Appendix::from(self)), &[])
        }
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, Unreadable> {
        match frame::version(bytes) {
            Some(4) => {
                let (purchase, notes, callers): (v1::Purchase, v2::Appendix, v4::Appendix) =
                    frame::open_whole(Kind::Purchase, 4, bytes)?;
                Ok(callers.added_to(notes.added_to(purchase.into())))
            }
            Some(version @ (2 | 3)) => {
                let (purchase, notes): (v1::Purchase, v2::Appendix) =
                    frame::open_whole(Kind::Purchase, version, bytes)?;
                Ok(notes.added_to(purchase.into()))
            }
            _ => frame::open_whole::<v1::Purchase>(Kind::Purchase, 1, bytes).map(Self::from),
        }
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
        match line::Callers::of(self) {
            Some(callers) => frame::seal(Kind::Line, 2, &(line::StoredLine::from(self), callers), &[]),
            None => frame::seal(Kind::Line, 1, &line::StoredLine::from(self), &[]),
        }
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, Unreadable> {
        if frame::version(bytes) != Some(2) {
            return frame::open_whole::<line::StoredLine>(Kind::Line, 1, bytes).map(Self::from);
        }
        let (line, callers): (line::StoredLine, line::Callers) = frame::open_whole(Kind::Line, 2, bytes)?;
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
            Kind::Response,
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
            Some(3) => frame::open(Kind::Response, 3, bytes)
                .map(|((head, made_for, pointer), data)| (head, Some(made_for), pointer, data))?,
            Some(2) => frame::open_whole(Kind::Response, 2, bytes)
                .map(|(head, pointer)| (head, None, Some(pointer), &[][..]))?,
            _ => frame::open(Kind::Response, 1, bytes).map(|(head, data)| (head, None, None, data))?,
        };
        let saved = head.with_body(bytes.slice_ref(data)).ok_or(Unreadable::Corrupt)?;
        Ok(Self { object: pointer.map(Object::from), audience: made_for.map(Into::into), ..saved })
    }
}
