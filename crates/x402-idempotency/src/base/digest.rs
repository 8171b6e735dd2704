//! SHA-256 over a sequence of fields. What is fed to it is part of the stored format.

use sha2::{Digest as _, Sha256};

pub(crate) type Digest = [u8; 32];

/// Keeps hashes made for different purposes apart.
#[derive(Clone, Copy)]
#[repr(u8)]
pub(crate) enum Domain {
    Purchase = b'P',
    Binding = b'B',
    Payment = b'S',
    Part = b'F',
    Json = b'V',
    Lifetimes = b'T',
    /// A purchase that its authorization names.
    Unnamed = b'U',
    /// A purchase that an `Idempotency-Key` names.
    Keyed = b'K',
    /// What identical requests have in common.
    Likeness = b'I',
    Line = b'L',
    Sale = b'A',
    /// Who is asking.
    Caller = b'C',
}

pub(crate) struct Hasher(Sha256);

impl Hasher {
    pub(crate) fn new(domain: Domain) -> Self {
        Self(Sha256::new_with_prefix([domain as u8]))
    }

    /// Adds one byte that says what follows.
    pub(crate) fn tag(&mut self, tag: u8) -> &mut Self {
        self.0.update([tag]);
        self
    }

    /// Adds bytes behind their length, so that no two sequences of fields run together.
    pub(crate) fn field(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        let bytes = bytes.as_ref();
        match u8::try_from(bytes.len()) {
            Ok(short) if short < u8::MAX => self.0.update([short]),
            _ => {
                self.0.update([u8::MAX]);
                self.0.update((bytes.len() as u64).to_be_bytes());
            }
        }
        self.0.update(bytes);
        self
    }

    pub(crate) fn finish(&mut self) -> Digest {
        self.0.finalize_reset().into()
    }
}
