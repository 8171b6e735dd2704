//! A payment whose payload we cannot read. One authorization is one payload.

use crate::{
    base::{Digest, Domain, Hasher, Key, json},
    x402::payload::Payload,
};

pub(super) fn binding(payload: Digest) -> Key {
    Key::from_bytes(Hasher::new(Domain::Binding).field(payload).finish())
}

pub(super) fn payload_digest(payment: &Payload<'_>) -> Digest {
    let canonical = payment.signed_text().and_then(|payload| json::digest(&payload).ok());
    canonical.unwrap_or_else(|| Hasher::new(Domain::Payment).field(payment.pin_to_digest()).finish())
}
