//! A rail says who pays, what makes two payments one authorization, and when that expires. The set
//! is closed, since replicas must agree on the keys that come of it.

mod evm;
mod opaque;

use super::{
    fields::Field,
    network,
    payment::{InvalidPayment, Payment, Term},
};
use crate::base::{Digest, Domain, Hasher, Key};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Rail {
    /// EIP-3009 or Permit2, on the token's own chain. Its nonce lets it settle only once.
    Evm,
    /// Anything else. The chain may show nothing of it, and each presentation may be a transfer.
    Opaque,
}

/// What an authorization spends when it settles: the thing that only one purchase may have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Spend {
    /// Where its binding is stored.
    pub(crate) key: Key,
    /// Where the same authorization is bound in x402 v2, if that differs.
    pub(crate) alias: Option<Key>,
    /// When it expires, in Unix seconds, on the rails that we can read.
    pub(crate) expires_at: Option<u64>,
}

impl Payment<'_> {
    pub(super) fn rail(&self) -> Rail {
        let fields = &self.fields;
        let has_nonce = match fields.text(Field::Scheme) {
            Some("exact") => fields.has(Field::Eip3009) || fields.has(Field::Permit2),
            Some("upto") => fields.has(Field::Permit2),
            _ => false,
        };
        let is_evm = has_nonce && self.may_be_evm() && !self.is_redirected && !fields.has(Field::Delegation);
        if is_evm { Rail::Evm } else { Rail::Opaque }
    }

    /// Whose signature a facilitator has checked if it finds this payment valid, where the rail shows that.
    pub(crate) fn signer(&self) -> Option<String> {
        self.term(Term::Payer).filter(|_| self.rail() == Rail::Evm).map(String::from)
    }

    /// How long the seller asked for it to stay valid, in seconds.
    pub(crate) fn asked_validity(&self) -> u64 {
        evm::seconds(&self.fields, Field::Timeout).unwrap_or(0)
    }

    /// A payment that only looks like EIP-3009 is still bound by its payer and nonce.
    pub(crate) fn spend(&self) -> Result<Spend, InvalidPayment> {
        if self.may_be_evm() && (self.fields.has(Field::Eip3009) || self.fields.has(Field::Permit2)) {
            let (network, chain) = (self.network(), network::chain(self.network()));
            if let (Some(key), expires_at @ Some(_)) = (evm::spend_key(self, network), self.expires_at()) {
                let alias = evm::spend_key(self, chain).filter(|alias| *alias != key);
                return Ok(Spend { key, alias, expires_at });
            }
            // A facilitator may read a spelling that we cannot, and it would escape the binding.
            if matches!(self.fields.text(Field::Scheme), Some("exact" | "upto")) {
                return Err(InvalidPayment("the authorization's payer, nonce or expiry cannot be read"));
            }
        }
        let key = Hasher::new(Domain::Binding).field(opaque::payload_digest(self)).finish();
        Ok(Spend { key: Key::from_bytes(key), alias: None, expires_at: None })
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

impl Spend {
    pub(crate) fn keys(self) -> impl Iterator<Item = Key> {
        [self.key].into_iter().chain(self.alias)
    }
}
