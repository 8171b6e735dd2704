//! What the store holds. These types, field by field and variant by variant, are format version 1:
//! a change to any of them needs a new version, and a reader for the old one.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::format::{Unreadable, frame};
use crate::{
    base::{Digest, from_unix},
    fingerprint::Fingerprint,
    protocol::{Authorization, InvalidPayment, Payment, ReceiptHeader},
};

/// One purchase. The transitions are in [`crate::machine`].
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Record {
    pub(crate) fingerprint: Fingerprint,
    /// So that a sweep leaves it to the seller whose books it belongs in.
    pub(crate) namespace: String,
    /// When it was claimed, since the Unix epoch. Nothing is decided by it.
    pub(crate) claimed_at: Duration,
    /// How long after each write its owner counts as alive. `None` when it has no owner.
    pub(crate) lease: Option<Duration>,
    /// Kept here so that a sweeper or an operator needs none of the route's settings.
    pub(crate) retention: Retention,
    /// Known once the payment is verified.
    pub(crate) payer: Option<String>,
    /// Whether the paywall settled before it ran the handler.
    pub(crate) settled_first: bool,
    /// The terms to verify a fresh proof under, where a payment does not carry its own.
    pub(crate) proof_terms: Option<String>,
    pub(crate) state: State,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Retention {
    pub(crate) record: Duration,
    pub(crate) response: Duration,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum State {
    /// Claimed by a guarded request. Settle has not been called.
    Running,
    /// One authorization is pinned, and may have been presented.
    Settling(Pinned),
    Paid(Paid),
    /// A plain route's paywall let the response through with no receipt.
    Unproven(Pinned),
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Pinned {
    pub(crate) source: Source,
    pub(crate) presentations: u32,
    pub(crate) transaction: Option<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Source {
    /// The exact settle request, as a guard saw it.
    SettleRequest(String),
    /// The buyer's payment, less its extensions. The plain layer sees no settle request.
    Payment(Bytes),
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Paid {
    pub(crate) receipt: ReceiptHeader,
    pub(crate) payment: Digest,
    pub(crate) delivery: Delivery,
    pub(crate) free_runs: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Delivery {
    /// No response was stored, and none reached the server whole.
    Owed,
    /// A response was stored. It may have expired since.
    Stored,
    /// No response was stored, and none is owed.
    NotKept,
}

impl Record {
    pub(crate) fn encode(&self) -> Bytes {
        frame::seal(frame::Kind::Purchase, self, &[])
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, Unreadable> {
        frame::open_whole(frame::Kind::Purchase, bytes)
    }

    pub(crate) fn pinned(&self) -> Option<&Pinned> {
        match &self.state {
            State::Settling(pinned) | State::Unproven(pinned) => Some(pinned),
            State::Running | State::Paid(_) => None,
        }
    }

    pub(crate) fn paid(&self) -> Option<&Paid> {
        match &self.state {
            State::Paid(paid) => Some(paid),
            _ => None,
        }
    }

    /// The digest of the payment that is pinned or was settled.
    pub(crate) fn payment(&self) -> Option<Digest> {
        match self.paid() {
            Some(paid) => Some(paid.payment),
            None => Some(self.pinned()?.source.payment().ok()?.digest()),
        }
    }

    /// The pinned authorization, with the hints that a resolver can use.
    pub(crate) fn authorization(&self) -> Option<Authorization> {
        let pinned = self.pinned()?;
        let mut authorization = match &pinned.source {
            Source::SettleRequest(json) => Authorization::from_request(json),
            Source::Payment(json) => Authorization::from_payment(json),
        }
        .ok()?;
        if let Some(hash) = &pinned.transaction {
            authorization = authorization.with_transaction(hash);
        }
        Some(authorization.with_pinned_at(from_unix(self.claimed_at)))
    }
}

impl Source {
    pub(crate) fn payment(&self) -> Result<Payment<'_>, InvalidPayment> {
        match self {
            Self::SettleRequest(json) => Payment::in_request(json),
            Self::Payment(json) => Payment::from_bytes(json),
        }
    }
}
