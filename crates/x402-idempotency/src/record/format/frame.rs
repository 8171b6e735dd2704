//! The envelope of everything stored: kind, format version, postcard value, tail, CRC-32.

use bytes::Bytes;
use serde::{Serialize, de::DeserializeOwned};

#[derive(Clone, Copy)]
#[repr(u8)]
pub(super) enum Kind {
    Purchase = b'P',
    Binding = b'B',
    Response = b'R',
}

/// Stored bytes that this release cannot read. They are never treated as absent, or overwritten.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Unreadable {
    #[error("it is corrupt")]
    Corrupt,
    #[error("it is of format version {0}, which a later release wrote")]
    UnknownVersion(u8),
}

pub(super) struct Opened<'a> {
    pub(super) version: u8,
    bytes: &'a [u8],
}

/// Allocates just what it needs, since the memory store counts a value by its length.
pub(super) fn seal(kind: Kind, version: u8, value: &impl Serialize, tail: &[u8]) -> Bytes {
    let head = postcard::to_extend(value, vec![kind as u8, version]).expect("stored lengths are known");
    let mut checksum = crc32fast::Hasher::new();
    checksum.update(&head);
    checksum.update(tail);
    [&head, tail, &checksum.finalize().to_be_bytes()].concat().into()
}

/// Reads no further than the version, since a later one may check its bytes in another way.
pub(super) fn open(kind: Kind, bytes: &[u8]) -> Result<Opened<'_>, Unreadable> {
    match *bytes {
        [found, version, _, _, _, _, ..] if found == kind as u8 => Ok(Opened { version, bytes }),
        _ => Err(Unreadable::Corrupt),
    }
}

/// Whether a record is of a buyer's journal that shares the store. The checksum tells it from a
/// purchase whose first byte is damaged.
pub(crate) fn is_journal(bytes: &[u8]) -> bool {
    bytes.starts_with(b"J") && intact(bytes).is_some()
}

impl<'a> Opened<'a> {
    pub(super) fn with_tail<T: DeserializeOwned>(&self) -> Result<(T, &'a [u8]), Unreadable> {
        let content = intact(self.bytes).and_then(|sealed| sealed.get(2..));
        content.and_then(|content| postcard::take_from_bytes(content).ok()).ok_or(Unreadable::Corrupt)
    }

    /// The value of a frame that has no tail.
    pub(super) fn whole<T: DeserializeOwned>(&self) -> Result<T, Unreadable> {
        match self.with_tail()? {
            (value, []) => Ok(value),
            _ => Err(Unreadable::Corrupt),
        }
    }
}

/// All but the checksum, if that is right.
fn intact(bytes: &[u8]) -> Option<&[u8]> {
    let (sealed, checksum) = bytes.split_last_chunk()?;
    (crc32fast::hash(sealed) == u32::from_be_bytes(*checksum)).then_some(sealed)
}
