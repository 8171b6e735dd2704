//! The envelope of everything stored: kind, format version, postcard value, tail, CRC-32.

use bytes::Bytes;
use postcard::ser_flavors::{Flavor, Size};
use serde::{Deserialize, Serialize};

const FORMAT_VERSION: u8 = 1;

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

/// Allocates just what it needs, since the memory store counts a value by its length.
pub(super) fn seal(kind: Kind, value: &impl Serialize, tail: &[u8]) -> Bytes {
    const SIZED: &str = "stored types have sequences of known length only";
    let size = postcard::serialize_with_flavor(value, Size::default()).expect(SIZED);
    let mut bytes = Vec::with_capacity(2 + size + tail.len() + 4);
    bytes.extend_from_slice(&[kind as u8, FORMAT_VERSION]);
    postcard::serialize_with_flavor(value, Append(&mut bytes)).expect(SIZED);
    bytes.extend_from_slice(tail);
    let checksum = crc32fast::hash(&bytes);
    bytes.extend_from_slice(&checksum.to_be_bytes());
    bytes.into()
}

/// Writes to the end of a vector, in whole slices.
struct Append<'a>(&'a mut Vec<u8>);

impl Flavor for Append<'_> {
    type Output = ();

    #[inline]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.0.push(byte);
        Ok(())
    }

    #[inline]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        match bytes {
            [byte] => self.0.push(*byte),
            _ => self.0.extend_from_slice(bytes),
        }
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}

/// Whether a record is of a buyer's journal that shares the store.
pub(crate) fn is_journal(bytes: &[u8]) -> bool {
    bytes.starts_with(b"J")
}

/// The value and the tail.
pub(super) fn open<'a, T: Deserialize<'a>>(kind: Kind, bytes: &'a [u8]) -> Result<(T, &'a [u8]), Unreadable> {
    let (sealed, checksum) = bytes.split_last_chunk().ok_or(Unreadable::Corrupt)?;
    match sealed {
        [found, ..] if *found != kind as u8 => Err(Unreadable::Corrupt),
        [_, version, ..] if *version != FORMAT_VERSION => Err(Unreadable::UnknownVersion(*version)),
        [_, _, content @ ..] if crc32fast::hash(sealed) == u32::from_be_bytes(*checksum) => {
            postcard::take_from_bytes(content).map_err(|_| Unreadable::Corrupt)
        }
        _ => Err(Unreadable::Corrupt),
    }
}

/// The value of a frame that has no tail.
pub(super) fn open_whole<'a, T: Deserialize<'a>>(kind: Kind, bytes: &'a [u8]) -> Result<T, Unreadable> {
    match open(kind, bytes)? {
        (value, []) => Ok(value),
        _ => Err(Unreadable::Corrupt),
    }
}
