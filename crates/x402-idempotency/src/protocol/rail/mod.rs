//! What an authorization spends when it settles: the thing that only one purchase may have.

use ruint::aliases::U256;

use super::{
    fields::Field,
    payment::{InvalidPayment, Payment},
};
use crate::base::{Domain, Hasher, Key};

/// Permit2 has one address on every chain, and one set of nonces for all tokens.
const PERMIT2: &str = "0x000000000022D473030F116dDEE9F6B43aC78BA3";

/// How long past the seller's `maxTimeoutSeconds` an authorization may stay valid. A purchase whose
/// answer is lost can stay unresolved for as long as its authorization is valid.
const VALIDITY_SLACK_SECONDS: u64 = 3600;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Spend {
    /// Where its binding is stored.
    pub(crate) key: Key,
    /// When it expires, in Unix seconds, on the rails that we can read.
    pub(crate) expires_at: Option<u64>,
}

impl Payment<'_> {
    /// What the payment spends, if a guard can take it at `now`, in Unix seconds.
    pub(crate) fn guardable_spend(&self, now: u64) -> Result<Spend, InvalidPayment> {
        if !self.settles_once() {
            return Err(InvalidPayment::FLOW);
        }
        let spend = self.spend()?;
        let timeout = self.number(Field::Timeout).map_or(0, |seconds| seconds.saturating_to());
        let latest = now.saturating_add(timeout).saturating_add(VALIDITY_SLACK_SECONDS);
        if spend.expires_at.is_some_and(|expiry| expiry > latest) {
            return Err(InvalidPayment(
                "the authorization stays valid for more than an hour past `maxTimeoutSeconds`",
            ));
        }
        Ok(spend)
    }

    pub(crate) fn spend(&self) -> Result<Spend, InvalidPayment> {
        if self.may_be_evm() && (self.fields.has(Field::Eip3009) || self.fields.has(Field::Permit2)) {
            if let Some(spend) = self.evm_spend() {
                return Ok(spend);
            }
            // A facilitator may read a spelling that we cannot, and it would escape the binding.
            if matches!(self.fields.text(Field::Scheme), Some("exact" | "upto")) {
                return Err(InvalidPayment("the authorization's payer, nonce or expiry cannot be read"));
            }
        }
        let key = Hasher::new(Domain::Binding).field(self.payload_digest()).finish();
        Ok(Spend { key: Key::from_bytes(key), expires_at: None })
    }

    fn evm_spend(&self) -> Option<Spend> {
        let (contract, nonce) = if self.fields.has(Field::Permit2) {
            (PERMIT2, self.number(Field::Nonce)?)
        } else {
            (self.fields.text(Field::Asset)?, hex_value(self.fields.text(Field::Nonce)?)?)
        };
        let payer = hex_value(self.fields.text(Field::From)?)?;
        let mut hasher = Hasher::new(Domain::Binding);
        hasher.field(self.network());
        for value in [hex_value(contract)?, payer, nonce] {
            hasher.field(value.to_be_bytes::<32>());
        }
        Some(Spend { key: Key::from_bytes(hasher.finish()), expires_at: Some(self.expires_at()?) })
    }

    /// When the authorization expires, in Unix seconds.
    pub(super) fn expires_at(&self) -> Option<u64> {
        self.number(Field::Expiry).filter(|_| self.may_be_evm()).map(|expiry| expiry.saturating_to())
    }

    fn number(&self, field: Field) -> Option<U256> {
        self.scalar(field)?.parse().ok()
    }
}

fn hex_value(text: &str) -> Option<U256> {
    let digits = text.strip_prefix("0x").or_else(|| text.strip_prefix("0X")).unwrap_or(text);
    U256::from_str_radix(digits, 16).ok().filter(|_| !digits.is_empty())
}
