use std::{fmt, str::FromStr};

/// Names a record. It is a hash, so it is safe to log, and shows as 64 hex digits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Debug)]
#[debug("Key({self})")]
pub struct Key([u8; 32]);

impl Key {
    /// Takes the bytes as they are. Stores rely on keys being evenly spread.
    pub const fn from_bytes(bytes: [u8; 32]) -> Self {
        Self(bytes)
    }

    /// The bytes, by which keys are ordered.
    pub const fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&hex::encode(self.0))
    }
}

impl FromStr for Key {
    type Err = InvalidKey;

    fn from_str(text: &str) -> Result<Self, InvalidKey> {
        let mut bytes = [0; 32];
        hex::decode_to_slice(text, &mut bytes).map_err(|_| InvalidKey)?;
        Ok(Self(bytes))
    }
}

/// Text that is not a [`Key`].
#[derive(Debug, thiserror::Error)]
#[error("a key is 64 hex digits")]
#[non_exhaustive]
pub struct InvalidKey;

/// Names one write. The writer picks it and never uses it again; a store only tests for equality.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Version([u8; 16]);

impl Version {
    /// A version never used before.
    pub fn random() -> Self {
        Self(rand::random::<u128>().to_be_bytes())
    }

    /// Takes the bytes as they are.
    pub const fn from_bytes(bytes: [u8; 16]) -> Self {
        Self(bytes)
    }

    /// The bytes to store.
    pub const fn as_bytes(&self) -> &[u8; 16] {
        &self.0
    }
}
