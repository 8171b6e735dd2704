//! A rail says who pays, what makes two payments one authorization, and when that expires. The set
//! is closed, since replicas must agree on the keys that come of it.

mod evm;
mod opaque;
mod solana;

use super::{
    network,
    passed::is_passed,
    payload::{Payload, scalar},
    solana::{Address, Message},
};
use crate::{
    base::{Digest, Domain, Hasher},
    payment::{InvalidPayment, Payment, Protocol, Spend},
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
    /// All that the engine needs of it.
    pub(crate) fn payment(&self) -> Payment {
        Payment {
            signer: self.signer(),
            spend: self.spend(),
            text: self.text.to_owned(),
            ..self.plain_payment()
        }
    }

    /// The same, less what only a guard uses.
    pub(crate) fn plain_payment(&self) -> Payment {
        let (terms, text) = (&self.terms, |term| scalar(term).map(String::from));
        Payment {
            protocol: if self.v1 { Protocol::X402V1 } else { Protocol::X402V2 },
            scheme: text(&terms.scheme).unwrap_or_default(),
            network: self.network().to_owned(),
            asset: text(&terms.asset),
            amount: text(if self.v1 && !terms.max_amount.is_null() {
                &terms.max_amount
            } else {
                &terms.amount
            }),
            recipient: text(&terms.recipient),
            payer: self.payer(),
            lists_payer: self.may_be_evm(),
            accounts: self.accounts(),
            signer: None,
            digest: self.digest(),
            spend: Err(InvalidPayment("only a guard reads what a payment spends")),
            is_passed: is_passed(terms),
            may_lack_receipt: self.is_for_mppx(),
            asked_validity: evm::seconds(&terms.timeout).unwrap_or(0),
            text: String::new(),
            pin: self.to_pin(),
        }
    }

    pub(super) fn rail(&self) -> Rail {
        let has_nonce = match self.scheme() {
            Some("exact") => !self.authorization().is_null(),
            Some("upto") => self.is_permit2(),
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

    fn payer(&self) -> Option<String> {
        match self.may_be_evm() {
            true => scalar(&self.authorization()["from"]).map(String::from),
            false => solana::payer(&self.solana_message()?),
        }
    }

    fn accounts(&self) -> Vec<Address> {
        self.solana_message().as_ref().and_then(solana::accounts).unwrap_or_default()
    }

    /// Whose signature a facilitator has checked if it finds this payment valid, where the rail shows that.
    fn signer(&self) -> Option<String> {
        match self.rail() {
            Rail::Evm => self.payer(),
            Rail::Solana => solana::signer(&self.solana_message()?),
            Rail::Opaque => None,
        }
    }

    /// A payment that only looks like EIP-3009 is still bound by its payer and nonce.
    fn spend(&self) -> Result<Spend, InvalidPayment> {
        if self.may_be_evm() && !self.authorization().is_null() {
            let (network, chain) = (self.network(), network::chain(self.network()));
            if let (Some(key), expires_at @ Some(_)) = (evm::spend_key(self, network), self.expires_at()) {
                let alias = evm::spend_key(self, chain).filter(|alias| *alias != key);
                return Ok(Spend { key, former: [None; 2], alias, expires_at });
            }
            // A facilitator may read a spelling that we cannot, and it would escape the binding.
            if matches!(self.scheme(), Some("exact" | "upto")) {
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
        evm::seconds(evm::expiry(self)).filter(|_| self.may_be_evm())
    }
}
