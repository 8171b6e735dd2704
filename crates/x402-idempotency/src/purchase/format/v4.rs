//! What version 4 of a purchase and version 3 of a response add: who they are for. They are frozen, field by field.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    base::Key,
    purchase::{record::Record, response::Audience},
};

/// Follows a purchase and its appendix of version 2.
#[derive(Serialize, Deserialize)]
pub(super) struct Appendix {
    caller: Option<[u8; 16]>,
    sending: Option<Duration>,
    line: Option<[u8; 32]>,
    is_unguarded: bool,
}

/// Follows a response's head.
#[derive(Serialize, Deserialize)]
pub(super) struct MadeFor {
    credentials: [u8; 16],
    selection: Option<(Vec<String>, [u8; 16])>,
    at: Duration,
    lost_cookie: bool,
}

impl From<&Record> for Appendix {
    fn from(record: &Record) -> Self {
        Self {
            caller: record.caller,
            sending: record.paid().and_then(|paid| paid.sending),
            line: record.line.map(|key| *key.as_bytes()),
            is_unguarded: record.is_unguarded,
        }
    }
}

impl Appendix {
    pub(super) fn added_to(self, mut record: Record) -> Record {
        let Self { caller, sending, line, is_unguarded } = self;
        if let Some(paid) = record.paid_mut() {
            paid.sending = sending;
        }
        Record { caller, line: line.map(Key::from_bytes), is_unguarded, ..record }
    }
}

impl From<Audience> for MadeFor {
    fn from(Audience { credentials, selection, made_at, lost_cookie }: Audience) -> Self {
        Self { credentials, selection, at: made_at, lost_cookie }
    }
}

impl From<MadeFor> for Audience {
    fn from(MadeFor { credentials, selection, at, lost_cookie }: MadeFor) -> Self {
        Self { credentials, selection, made_at: at, lost_cookie }
    }
}
