//! A rail says who pays, what makes two payments one authorization, and when that expires. The set
//! is closed, since replicas must agree on the keys that come of it.

mod evm;
mod opaque;
mod solana;

use super::{
    fields::Field,
    network,
    payload::Payload,
    solana::{Address, Message},
};
use crate::{
    base::{Digest, Domain, Hasher},
    payment::{InvalidPayment, Spend, Term},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Rail {
    /// EIP-3009 or Permit2, on the token's own chain. Its nonce lets it settle only once.
    Evm,
    /// A legacy or version 0 transaction under `exact`. The chain runs its message only once.
    Solana,
    /// Anything else. The chain may show nothing of it, and each presentation may be a transfer.
    Opaque,
}

impl Payload<'_> {
    pub(super) fn rail(&self) -> Rail {
        let fields = &self.fields;
        let has_nonce = match fields.text(Field::Scheme) {
            Some("exact") => fields.has(Field::Eip3009) || fields.has(Field::Permit2),
            Some("upto") => fields.has(Field::Permit2),
            _ => false,
        };
        if has_nonce && self.may_be_evm() && self.is_direct() {
            Rail::Evm
        } else if self.solana_message().is_some() {
            Rail::Solana
        } else {
            Rail::Opaque
        }
    }

    /// Its message, if it is on the Solana rail.
    pub(super) fn solana_message(&self) -> Option<Message> {
        solana::message(self).filter(|_| self.is_direct())
    }

    pub(super) fn solana_payer(&self) -> Option<String> {
        solana::payer(&self.solana_message()?)
    }

    pub(super) fn accounts(&self) -> Vec<Address> {
        self.solana_message().as_ref().and_then(solana::accounts).unwrap_or_default()
    }

    fn is_direct(&self) -> bool {
        !self.is_redirected && !self.fields.has(Field::Delegation)
    }

    /// Whose signature a facilitator has checked if it finds this payment valid, where the rail shows that.
    pub(super) fn signer(&self) -> Option<String> {
        match self.rail() {
            Rail::Evm => self.term(Term::Payer).map(String::from),
            Rail::Solana => solana::signer(&self.solana_message()?),
            Rail::Opaque => None,
        }
    }

    /// How long the seller asked for it to stay valid, in seconds.
    pub(super) fn asked_validity(&self) -> u64 {
        evm::seconds(&self.fields, Field::Timeout).unwrap_or(0)
    }

    /// A payment that only looks like EIP-3009 is still bound by its payer and nonce.
    pub(super) fn spend(&self) -> Result<Spend, InvalidPayment> {
        if self.may_be_evm() && (self.fields.has(Field::Eip3009) || self.fields.has(Field::Permit2)) {
            let (network, chain) = (self.network(), network::chain(self.network()));
            if let (Some(key), expires_at @ Some(_)) = (evm::spend_key(self, network), self.expires_at()) {
                let alias = evm::spend_key(self, chain).filter(|alias| *alias != key);
                return Ok(Spend { key, former: [None; 2], alias, expires_at });
            }
            // A facilitator may read a spelling that we cannot, and it would escape the binding.
            if matches!(self.fields.text(Field::Scheme), Some("exact" | "upto")) {
                return Err(InvalidPayment("the authorization's payer, nonce or expiry cannot be read"));
            }
        }
        Ok(solana::spend(self).unwrap_or_else(|| {
            let key = opaque::binding(opaque::payload_digest(self));
            Spend { key, former: [None; 2], alias: None, expires_at: None }
        }))
    }

    /// Tells one signed payment from another, however it is spelled.
    pub(super) fn digest(&self) -> Digest {
        evm::signature_digest(self)
            .unwrap_or_else(|| Hasher::new(Domain::Payment).field(opaque::payload_digest(self)).finish())
    }

    /// When the authorization expires, in Unix seconds.
    pub(super) fn expires_at(&self) -> Option<u64> {
        evm::seconds(&self.fields, Field::Expiry).filter(|_| self.may_be_evm())
    }
}
