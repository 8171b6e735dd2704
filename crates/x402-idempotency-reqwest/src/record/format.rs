//! A record's bytes: `J`, the format's version, the record in postcard, and a big-endian CRC-32 of
//! all before it.

use sha2::{Digest, Sha256};
use x402_idempotency::store::Key;

use super::Record;
use crate::Error;

/// Tells a journal's records and keys from a seller's, in a store that holds both.
const KIND: u8 = b'J';
const VERSION: u8 = 1;

const MAX_NAME_BYTES: usize = 256;

pub(crate) fn key(name: &str) -> Result<Key, Error> {
    if !(1..=MAX_NAME_BYTES).contains(&name.len()) {
        return Err(Error::InvalidName);
    }
    Ok(Key::from_bytes(Sha256::new_with_prefix([KIND, b'N']).chain_update(name).finalize().into()))
}

/// Whether these bytes are another kind of record, and not one of ours with its first byte damaged.
pub(crate) fn is_foreign(bytes: &[u8]) -> bool {
    bytes
        .split_first()
        .is_some_and(|(&kind, rest)| kind != KIND && checked(&[&[KIND], rest].concat()).is_none())
}

impl Record {
    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut bytes =
            postcard::to_extend(self, vec![KIND, VERSION]).expect("a record has no unsized sequence");
        bytes.extend(crc32fast::hash(&bytes).to_be_bytes());
        bytes
    }

    pub(crate) fn decode(stored_under: &Key, bytes: &[u8]) -> Result<Self, Error> {
        let content = checked(bytes).and_then(|bytes| bytes.strip_prefix(&[KIND, VERSION]));
        match content.map(postcard::take_from_bytes::<Self>) {
            Some(Ok((record, []))) if key(&record.name).is_ok_and(|key| key == *stored_under) => Ok(record),
            _ => Err(Error::Unreadable { key: *stored_under }),
        }
    }
}

fn checked(bytes: &[u8]) -> Option<&[u8]> {
    let (content, sum) = bytes.split_last_chunk()?;
    (crc32fast::hash(content) == u32::from_be_bytes(*sum)).then_some(content)
}
