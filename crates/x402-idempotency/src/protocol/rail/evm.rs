//! EIP-3009 and Permit2 authorizations.

use ruint::aliases::U256;

use super::super::{
    payment::{Payment, lower_hex},
    tree::Tree,
};
use crate::base::{Digest, Domain, Hasher, Key};

/// Permit2 has one address on every chain, and one set of nonces for all tokens.
const PERMIT2: &str = "0x000000000022D473030F116dDEE9F6B43aC78BA3";

/// One authorization is one nonce, of one payer, at one contract.
pub(super) fn spend_key(payment: &Payment<'_>) -> Option<Key> {
    let authorization = payment.evm_authorization();
    let (contract, nonce) = if payment.permit2().is_present() {
        (PERMIT2, number(authorization.get("nonce"))?)
    } else {
        (payment.term_named("asset").text()?, hex_value(authorization.get("nonce").text()?)?)
    };
    let payer = hex_value(authorization.get("from").text()?)?;
    let mut hasher = Hasher::new(Domain::Binding);
    hasher.field(payment.network());
    for value in [hex_value(contract)?, payer, nonce] {
        hasher.field(value.to_be_bytes::<32>());
    }
    Some(Key::from_bytes(hasher.finish()))
}

/// The signature covers the rest of the authorization.
pub(super) fn signature_digest(payment: &Payment<'_>) -> Option<Digest> {
    let signature = payment.payload().get("signature").text()?;
    let nonce = payment.evm_authorization().get("nonce").scalar()?;
    let expiry = expiry(payment).scalar().unwrap_or_default();
    let mut hasher = Hasher::new(Domain::Payment);
    Some(hasher.field(&*lower_hex(signature)).field(&*lower_hex(&nonce)).field(&*expiry).finish())
}

pub(super) fn expiry<'p, 'a>(payment: &'p Payment<'a>) -> &'p Tree<'a> {
    payment.evm_authorization().get(if payment.permit2().is_present() { "deadline" } else { "validBefore" })
}

pub(super) fn seconds(value: &Tree<'_>) -> Option<u64> {
    number(value).map(|seconds| seconds.saturating_to())
}

fn number(value: &Tree<'_>) -> Option<U256> {
    value.scalar()?.parse().ok()
}

fn hex_value(text: &str) -> Option<U256> {
    let digits = text.strip_prefix("0x").or_else(|| text.strip_prefix("0X")).unwrap_or(text);
    U256::from_str_radix(digits, 16).ok().filter(|_| !digits.is_empty())
}
