use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::format::{Unreadable, frame};

/// Ties what an authorization spends to the one purchase that it may buy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Binding {
    /// The purchase's key. `None` stands for all payments with no identifier.
    pub(crate) purchase: Option<[u8; 32]>,
    /// The latest expiry of any authorization bound here, in Unix seconds.
    pub(crate) expires_at: u64,
}

impl Binding {
    pub(crate) fn encode(&self) -> Bytes {
        frame::seal(frame::Kind::Binding, self, &[])
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, Unreadable> {
        frame::open_whole(frame::Kind::Binding, bytes)
    }
}
