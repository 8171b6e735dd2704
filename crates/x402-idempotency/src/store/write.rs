use std::time::Duration;

use bytes::Bytes;

use crate::base::{Version, bounded};

/// All that one write sets. Only the response can carry over from the write before.
#[derive(Clone, derive_more::Debug)]
pub struct Write {
    version: Version,
    /// The bytes can hold an identifier and paid content.
    #[debug(skip)]
    record: Bytes,
    ttl: Option<Duration>,
    open: bool,
    durable: bool,
    likely_new: bool,
    response: ResponseWrite,
}

/// What a [`Write`] does to the response beside the record. A store must handle every variant, so
/// none will be added.
#[derive(Clone, derive_more::Debug)]
pub enum ResponseWrite {
    /// Leaves it and its expiry as they are.
    Keep,
    /// Removes it.
    Clear,
    /// Replaces it with these bytes, for this long. It never outlives its record.
    Put(#[debug("{} bytes", _0.len())] Bytes, Duration),
}

impl Write {
    /// A record that never expires, is not open, and has no response.
    pub fn new(version: Version, record: Bytes) -> Self {
        Self {
            version,
            record,
            ttl: None,
            open: false,
            durable: false,
            likely_new: false,
            response: ResponseWrite::Clear,
        }
    }

    /// Sets [`ttl`](Self::ttl).
    #[must_use]
    pub fn with_ttl(mut self, ttl: Duration) -> Self {
        self.ttl = Some(bounded(ttl));
        self.open = false;
        self
    }

    /// Sets [`is_open`](Self::is_open). An open record never expires, so this and
    /// [`with_ttl`](Self::with_ttl) undo each other.
    #[must_use]
    pub fn open(mut self) -> Self {
        self.ttl = None;
        self.open = true;
        self
    }

    /// Sets [`is_durable`](Self::is_durable).
    #[must_use]
    pub fn durable(mut self) -> Self {
        self.durable = true;
        self
    }

    /// Sets [`is_likely_new`](Self::is_likely_new).
    #[must_use]
    pub fn likely_new(mut self) -> Self {
        self.likely_new = true;
        self
    }

    /// Sets [`response`](Self::response).
    #[must_use]
    pub fn with_response(mut self, response: ResponseWrite) -> Self {
        self.response = match response {
            ResponseWrite::Put(bytes, ttl) => ResponseWrite::Put(bytes, bounded(ttl)),
            other => other,
        };
        self
    }

    /// The version that the record has after this write.
    pub fn version(&self) -> Version {
        self.version
    }

    /// The record's bytes.
    pub fn record(&self) -> &Bytes {
        &self.record
    }

    /// How long the record lasts from now: from a millisecond to a century, or `None` for ever.
    pub fn ttl(&self) -> Option<Duration> {
        self.ttl
    }

    /// Whether [`Store::list_open`](super::Store::list_open) lists the record.
    pub fn is_open(&self) -> bool {
        self.open
    }

    /// Whether money may move once this write is acknowledged. A store that can wait for replicas
    /// or for the disk does so for these writes.
    pub fn is_durable(&self) -> bool {
        self.durable
    }

    /// Whether its insert seldom finds a record. A store that would read first can then write first. It changes no answer.
    pub fn is_likely_new(&self) -> bool {
        self.likely_new
    }

    /// What happens to the response. Its lifetime has the same bounds as the record's.
    pub fn response(&self) -> &ResponseWrite {
        &self.response
    }
}
