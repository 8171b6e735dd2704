//! A rail says who pays, what makes two payments one authorization, and when that expires. The set
//! is closed, since replicas must agree on the keys that come of it.

mod evm;
mod opaque;

use super::{
    fields::Field,
    payment::{InvalidPayment, Payment},
};
use crate::base::{Digest, Domain, Hasher, Key};

/// How long past the seller's `maxTimeoutSeconds` an authorization may stay valid. A purchase whose
/// answer is lost can stay unresolved for as long as its authorization is valid.
const VALIDITY_SLACK_SECONDS: u64 = 3600;

/// What an authorization spends when it settles: the thing that only one purchase may have.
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
        let timeout = evm::seconds(&self.fields, Field::Timeout).unwrap_or(0);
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
            if let (Some(key), expires_at @ Some(_)) = (evm::spend_key(self), self.expires_at()) {
                return Ok(Spend { key, expires_at });
            }
            // A facilitator may read a spelling that we cannot, and it would escape the binding.
            if matches!(self.fields.text(Field::Scheme), Some("exact" | "upto")) {
                return Err(InvalidPayment("the authorization's payer, nonce or expiry cannot be read"));
            }
        }
        let key = Hasher::new(Domain::Binding).field(opaque::payload_digest(self)).finish();
        Ok(Spend { key: Key::from_bytes(key), expires_at: None })
    }

    /// Tells one signed payment from another, however it is spelled.
    pub(crate) fn digest(&self) -> Digest {
        evm::signature_digest(self)
            .unwrap_or_else(|| Hasher::new(Domain::Payment).field(opaque::payload_digest(self)).finish())
    }

    /// When the authorization expires, in Unix seconds.
    pub(super) fn expires_at(&self) -> Option<u64> {
        evm::seconds(&self.fields, Field::Expiry).filter(|_| self.may_be_evm())
    }
}
