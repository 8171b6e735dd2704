//! EIP-3009 and Permit2 authorizations.

use ruint::aliases::U256;

use crate::{
    base::{Digest, Domain, Hasher, Json, Key},
    payment::lower_hex,
    x402::payload::{Payload, scalar},
};

/// Permit2 has one address on every chain, and one set of nonces for all tokens.
const PERMIT2: &str = "0x000000000022D473030F116dDEE9F6B43aC78BA3";

/// One authorization is one nonce, of one payer, at one contract.
pub(super) fn spend_key(payment: &Payload<'_>, network: &str) -> Option<Key> {
    let (nonce, payer) =
        (&payment.authorization()["nonce"], hex_value(payment.authorization()["from"].as_str()?)?);
    let (contract, nonce) = match payment.is_permit2() {
        true => (PERMIT2, number(nonce)?),
        false => (payment.terms.asset.as_str()?, hex_value(nonce.as_str()?)?),
    };
    let mut hasher = Hasher::new(Domain::Binding);
    hasher.field(network);
    for value in [hex_value(contract)?, payer, nonce] {
        hasher.field(value.to_be_bytes::<32>());
    }
    Some(Key::from_bytes(hasher.finish()))
}

/// The signature covers the rest of the authorization.
pub(super) fn signature_digest(payment: &Payload<'_>) -> Option<Digest> {
    let signature = payment.signed()["signature"].as_str().filter(|_| payment.may_be_evm())?;
    let (nonce, expiry) =
        (scalar(&payment.authorization()["nonce"])?, scalar(expiry(payment)).unwrap_or_default());
    let mut hasher = Hasher::new(Domain::Payment);
    Some(hasher.field(&*lower_hex(signature)).field(&*lower_hex(&nonce)).field(&*expiry).finish())
}

pub(super) fn expiry<'a>(payment: &'a Payload<'_>) -> &'a Json<'a> {
    &payment.authorization()[if payment.is_permit2() { "deadline" } else { "validBefore" }]
}

pub(super) fn seconds(value: &Json<'_>) -> Option<u64> {
    number(value).map(|seconds| seconds.saturating_to())
}

fn number(value: &Json<'_>) -> Option<U256> {
    scalar(value)?.parse().ok()
}

fn hex_value(text: &str) -> Option<U256> {
    let digits = text.strip_prefix("0x").or_else(|| text.strip_prefix("0X")).unwrap_or(text);
    U256::from_str_radix(digits, 16).ok().filter(|_| !digits.is_empty())
}
