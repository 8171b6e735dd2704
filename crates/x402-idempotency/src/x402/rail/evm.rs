//! EIP-3009 and Permit2 authorizations.

use ruint::aliases::U256;

use crate::{
    base::{Digest, Domain, Hasher, Key},
    payment::lower_hex,
    x402::{
        fields::{Field, Fields},
        payload::Payload,
    },
};

/// Permit2 has one address on every chain, and one set of nonces for all tokens.
const PERMIT2: &str = "0x000000000022D473030F116dDEE9F6B43aC78BA3";

/// One authorization is one nonce, of one payer, at one contract.
pub(super) fn spend_key(payment: &Payload<'_>, network: &str) -> Option<Key> {
    let fields = &payment.fields;
    let (contract, nonce) = if fields.has(Field::Permit2) {
        (PERMIT2, number(fields, Field::Nonce)?)
    } else {
        (fields.text(Field::Asset)?, hex_value(fields.text(Field::Nonce)?)?)
    };
    let payer = hex_value(fields.text(Field::From)?)?;
    let mut hasher = Hasher::new(Domain::Binding);
    hasher.field(network);
    for value in [hex_value(contract)?, payer, nonce] {
        hasher.field(value.to_be_bytes::<32>());
    }
    Some(Key::from_bytes(hasher.finish()))
}

/// The signature covers the rest of the authorization.
pub(super) fn signature_digest(payment: &Payload<'_>) -> Option<Digest> {
    let fields = &payment.fields;
    let signature = fields.text(Field::Signature).filter(|_| payment.may_be_evm())?;
    let (nonce, expiry) = (fields.scalar(Field::Nonce)?, fields.scalar(Field::Expiry).unwrap_or_default());
    let mut hasher = Hasher::new(Domain::Payment);
    Some(hasher.field(&*lower_hex(signature)).field(&*lower_hex(&nonce)).field(&*expiry).finish())
}

pub(super) fn seconds(fields: &Fields<'_>, field: Field) -> Option<u64> {
    number(fields, field).map(|seconds| seconds.saturating_to())
}

fn number(fields: &Fields<'_>, field: Field) -> Option<U256> {
    fields.scalar(field)?.parse().ok()
}

fn hex_value(text: &str) -> Option<U256> {
    let digits = text.strip_prefix("0x").or_else(|| text.strip_prefix("0X")).unwrap_or(text);
    U256::from_str_radix(digits, 16).ok().filter(|_| !digits.is_empty())
}
