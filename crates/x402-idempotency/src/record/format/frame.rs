//! The envelope of everything stored: kind, format version, postcard value, tail, CRC-32.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

const FORMAT_VERSION: u8 = 1;

#[derive(Clone, Copy)]
#[repr(u8)]
pub(crate) enum Kind {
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
pub(crate) fn seal(kind: Kind, value: &impl Serialize, tail: &[u8]) -> Bytes {
    // Most values fit here, which saves a pass to learn their size.
    let mut short = [0; 1024];
    let content = match postcard::to_slice(value, &mut short) {
        Ok(content) => &*content,
        Err(_) => &postcard::to_allocvec(value).expect("stored sequences have known lengths")[..],
    };
    let mut bytes = Vec::with_capacity(2 + content.len() + tail.len() + 4);
    bytes.extend_from_slice(&[kind as u8, FORMAT_VERSION]);
    bytes.extend_from_slice(content);
    bytes.extend_from_slice(tail);
    let checksum = crc32fast::hash(&bytes);
    bytes.extend_from_slice(&checksum.to_be_bytes());
    bytes.into()
}

/// Whether a record is of a buyer's journal that shares the store. The checksum tells it from a
/// purchase whose first byte is damaged.
pub(crate) fn is_journal(bytes: &[u8]) -> bool {
    bytes.starts_with(b"J")
        && bytes.split_last_chunk().is_some_and(|(sealed, checksum)| is_intact(sealed, checksum))
}

fn is_intact(sealed: &[u8], checksum: &[u8; 4]) -> bool {
    crc32fast::hash(sealed) == u32::from_be_bytes(*checksum)
}

/// The value and the tail.
pub(crate) fn open<'a, T: Deserialize<'a>>(kind: Kind, bytes: &'a [u8]) -> Result<(T, &'a [u8]), Unreadable> {
    let (sealed, checksum) = bytes.split_last_chunk().ok_or(Unreadable::Corrupt)?;
    match sealed {
        [found, ..] if *found != kind as u8 => Err(Unreadable::Corrupt),
        [_, version, ..] if *version != FORMAT_VERSION => Err(Unreadable::UnknownVersion(*version)),
        [_, _, content @ ..] if is_intact(sealed, checksum) => {
            postcard::take_from_bytes(content).map_err(|_| Unreadable::Corrupt)
        }
        _ => Err(Unreadable::Corrupt),
    }
}

/// The value of a frame that has no tail.
pub(crate) fn open_whole<'a, T: Deserialize<'a>>(kind: Kind, bytes: &'a [u8]) -> Result<T, Unreadable> {
    match open(kind, bytes)? {
        (value, []) => Ok(value),
        _ => Err(Unreadable::Corrupt),
    }
}
