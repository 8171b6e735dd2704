//! The envelope of everything stored: kind, format version, postcard value, tail, CRC-32.

use bytes::Bytes;
use postcard::ser_flavors::Size;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy)]
#[repr(u8)]
pub(super) enum Holds {
    Purchase = b'P',
    Binding = b'B',
    Response = b'R',
    Lifetimes = b'T',
    Line = b'L',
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
pub(super) fn seal(kind: Holds, version: u8, value: &impl Serialize, tail: &[u8]) -> Bytes {
    const KNOWN: &str = "stored sequences have known lengths";
    let length = postcard::serialize_with_flavor(value, Size::default()).expect(KNOWN);
    let mut bytes = Vec::with_capacity(2 + length + tail.len() + 4);
    bytes.extend([kind as u8, version]);
    bytes = postcard::to_extend(value, bytes).expect(KNOWN);
    bytes.extend(tail);
    bytes.extend(crc32fast::hash(&bytes).to_be_bytes());
    bytes.into()
}

pub(super) fn version(bytes: &[u8]) -> Option<u8> {
    bytes.get(1).copied()
}

/// The value and the tail. The version is read first, since a later one may check its bytes in another way.
pub(super) fn open<'a, T: Deserialize<'a>>(
    kind: Holds,
    version: u8,
    bytes: &'a [u8],
) -> Result<(T, &'a [u8]), Unreadable> {
    match (bytes, intact(bytes)) {
        ([found, ..], _) if *found != kind as u8 => Err(Unreadable::Corrupt),
        ([_, found, _, _, _, _, ..], _) if *found != version => Err(Unreadable::UnknownVersion(*found)),
        (_, Some([_, _, content @ ..])) => {
            postcard::take_from_bytes(content).map_err(|_| Unreadable::Corrupt)
        }
        _ => Err(Unreadable::Corrupt),
    }
}

/// The value of a frame that has no tail.
pub(super) fn open_whole<'a, T: Deserialize<'a>>(
    kind: Holds,
    version: u8,
    bytes: &'a [u8],
) -> Result<T, Unreadable> {
    open(kind, version, bytes)
        .and_then(|(value, tail)| tail.is_empty().then_some(value).ok_or(Unreadable::Corrupt))
}

/// Whether a record is of a buyer's journal that shares the store. The checksum tells it from a
/// purchase whose first byte is damaged.
pub(crate) fn is_journal(bytes: &[u8]) -> bool {
    bytes.starts_with(b"J") && intact(bytes).is_some()
}

/// All but the checksum, if that is right.
fn intact(bytes: &[u8]) -> Option<&[u8]> {
    let (sealed, checksum) = bytes.split_last_chunk()?;
    (crc32fast::hash(sealed) == u32::from_be_bytes(*checksum)).then_some(sealed)
}
