//! The stored format, as the README lays it out. Every later release must read it.

use std::time::Duration;

use bytes::Bytes;
use redis::{Cmd, Value};
use x402_idempotency::store::{Entry, Key, ResponseWrite, Version, Write};

use crate::error::CallError;

const FORMAT: u8 = 1;
const EXPIRING: u8 = b'e';
const LASTING: u8 = b'l';
/// The scripts know this as 111.
const OPEN: u8 = b'o';
const HEAD_BYTES: usize = 18;
const STAMP_BYTES: usize = 8;

/// The names of one store's keys. A key's first byte picks its shard, which is its Cluster hash
/// tag, so a record, its response and its index always share a slot.
#[derive(Debug)]
pub(crate) struct Names {
    pub(crate) prefix: String,
}

impl Names {
    pub(crate) fn record(&self, key: &Key) -> Vec<u8> {
        self.name(shard(key), "r", key.as_bytes())
    }

    /// The record, its response and its index, in the order that the scripts take them.
    pub(crate) fn all(&self, key: &Key) -> [Vec<u8>; 3] {
        [self.record(key), self.name(shard(key), "b", key.as_bytes()), self.open_index(shard(key))]
    }

    pub(crate) fn open_index(&self, shard: u8) -> Vec<u8> {
        self.name(shard, "open", b"")
    }

    pub(crate) fn marker(&self, shard: u8) -> Vec<u8> {
        self.name(shard, "since", b"")
    }

    fn name(&self, shard: u8, kind: &str, key: &[u8]) -> Vec<u8> {
        [format!("{}:{{{shard:02x}}}{kind}", self.prefix).as_bytes(), key].concat()
    }
}

pub(crate) fn shard(key: &Key) -> u8 {
    key.as_bytes()[0]
}

/// A version as a stored value begins, so that a value in another format never matches.
pub(crate) fn version(version: Version) -> Vec<u8> {
    [&[FORMAT][..], version.as_bytes()].concat()
}

/// Adds the arguments of `write.lua` that follow the expected version.
pub(crate) fn push_write(call: &mut Cmd, write: &Write, is_insert: bool) {
    let value =
        |kind: u8, stamp: &[u8]| [&version(write.version())[..], &[kind], write.record(), stamp].concat();
    match write.ttl().map(millis) {
        Some(ttl) => call.arg(value(EXPIRING, &ttl.to_be_bytes())).arg(ttl),
        None => call.arg(value(if write.is_open() { OPEN } else { LASTING }, b"")).arg(""),
    };
    match write.response() {
        ResponseWrite::Put(bytes, ttl) => {
            call.arg(millis(write.ttl().map_or(*ttl, |record| record.min(*ttl)))).arg(&bytes[..]);
        }
        ResponseWrite::Keep if !is_insert => {
            call.arg("keep");
        }
        ResponseWrite::Keep | ResponseWrite::Clear => {}
    }
}

/// Rounds up, since nothing may expire early.
pub(crate) fn millis(time: Duration) -> u64 {
    u64::try_from(time.as_nanos().div_ceil(1_000_000)).unwrap_or(u64::MAX)
}

/// Reads a script's `{value, response, clock}`. The clock is the time left of a record that
/// expires, and otherwise the time of day.
pub(crate) fn entry(reply: Value) -> Result<Entry, CallError> {
    let Value::Array(parts) = reply else { return Err(CallError::UnexpectedReply) };
    let Ok([Value::BulkString(value), response, clock]) = <[Value; 3]>::try_from(parts) else {
        return Err(CallError::UnexpectedReply);
    };
    let (version, kind, stamp) = frame(&value).ok_or(CallError::UnknownFormat)?;
    let age = match (kind, clock) {
        (EXPIRING, Value::Int(left)) => stamp.saturating_sub(left.unsigned_abs()),
        (LASTING | OPEN, time @ Value::Array(_)) => {
            let (seconds, micros): (u64, u64) =
                redis::from_redis_value(time).map_err(|_| CallError::UnexpectedReply)?;
            seconds.saturating_mul(1000).saturating_add(micros / 1000).saturating_sub(stamp)
        }
        // Somebody ran EXPIRE or PERSIST on it. The record is still good, and no lease outlasts that.
        (EXPIRING | LASTING | OPEN, _) => u64::from(u32::MAX),
        _ => return Err(CallError::UnknownFormat),
    };
    let response = match response {
        Value::BulkString(bytes) => Some(Bytes::from(bytes)),
        _ => None,
    };
    let record = HEAD_BYTES..value.len() - STAMP_BYTES;
    Ok(Entry::new(version, Bytes::from(value).slice(record), response, Duration::from_millis(age)))
}

fn frame(value: &[u8]) -> Option<(Version, u8, u64)> {
    let (&[format, version @ .., kind], rest) = value.split_first_chunk::<HEAD_BYTES>()?;
    let stamp = rest.last_chunk::<STAMP_BYTES>()?;
    (format == FORMAT).then(|| (Version::from_bytes(version), kind, u64::from_be_bytes(*stamp)))
}
