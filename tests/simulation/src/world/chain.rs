//! A token with EIP-3009's rules. Everything costs one coin.

use rand::RngExt;

use super::State;
use crate::{
    history::{Signed, Terms, Transfer},
    plan::Millis,
};

#[derive(Default)]
pub(super) struct Chain {
    balances: [u32; 2],
    nonces: usize,
}

/// What the chain proves about an authorization.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Finding {
    Transferred(usize),
    Cancelled,
    /// Its nonce was signed twice, and the other was mined after this one had expired.
    Superseded,
    Expired,
    Open,
}

impl Finding {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Transferred(_) => "transferred",
            Self::Cancelled => "cancelled",
            Self::Superseded => "nonce spent after expiry",
            Self::Expired => "expired",
            Self::Open => "open",
        }
    }
}

impl State {
    /// Signs an authorization, with a new nonce unless one is given. A nonce that is signed again keeps its terms.
    pub(crate) fn sign(
        &mut self,
        payer: usize,
        nonce: Option<usize>,
        is_genuine: bool,
        terms: Terms,
    ) -> usize {
        let twin = self.history.authorizations.iter().find(|signed| Some(signed.nonce) == nonce);
        let terms = twin.map_or(terms, |twin| twin.terms);
        let nonce = nonce.unwrap_or_else(|| {
            self.chain.nonces += 1;
            self.chain.nonces
        });
        let shortest = if self.is_stormy() { self.plan.validity / 8 } else { self.plan.validity };
        let validity = self.dice.random_range(shortest..=self.plan.validity);
        let valid_before = (self.now() + validity).next_multiple_of(1000);
        let signed = Signed { payer, nonce, valid_before, is_genuine, terms };
        let authorization = self.history.authorizations.len();
        self.history.authorizations.push(signed);
        self.note(|| format!("a{authorization} is {signed:?}"));
        authorization
    }

    pub(crate) fn set_balance(&mut self, payer: usize, coins: u32) {
        if std::mem::replace(&mut self.chain.balances[payer], coins) != coins {
            self.note(|| format!("chain: payer {payer} has {coins} coins"));
        }
    }

    pub(crate) fn cancel(&mut self, authorization: usize) {
        let nonce = self.history.authorizations[authorization].nonce;
        if !self.is_spent(nonce) {
            let at = self.moment();
            self.history.cancellations.push((nonce, at));
            self.note(|| format!("chain: nonce {nonce} is cancelled"));
        }
    }

    /// Why an authorization cannot settle now. The nonce comes last, as at real facilitators, so a
    /// settled authorization can read as expired or unfunded.
    pub(crate) fn objection(&self, authorization: usize) -> Option<&'static str> {
        let signed = self.history.authorizations[authorization];
        if !signed.is_genuine {
            Some("invalid_exact_evm_payload_signature")
        } else if self.now() >= signed.valid_before {
            Some("invalid_exact_evm_payload_authorization_valid_before")
        } else if self.chain.balances[signed.payer] == 0 {
            Some("insufficient_funds")
        } else {
            self.is_spent(signed.nonce).then_some("invalid_exact_evm_nonce_already_used")
        }
    }

    /// Mines a presentation's transaction, and says whether it moved money.
    pub(crate) fn mine(&mut self, presentation: usize) -> bool {
        let presented = self.history.presentations[presentation];
        if let Some(reason) = self.objection(presented.authorization) {
            self.note(|| format!("chain: t{presentation} reverts: {reason}"));
            return false;
        }
        let Signed { payer, nonce, .. } = self.history.authorizations[presented.authorization];
        let (at, purchase) = (self.moment(), presented.purchase);
        self.chain.balances[payer] -= 1;
        self.history.transfers.push(Transfer { at, presentation, purchase, nonce });
        self.note(|| {
            format!("chain: t{presentation} TRANSFERS a{} for p{purchase}", presented.authorization)
        });
        true
    }

    /// What a node that is `lag` behind can prove.
    pub(crate) fn find(&self, authorization: usize, lag: Millis) -> Finding {
        let Signed { nonce, valid_before, .. } = self.history.authorizations[authorization];
        let is_behind = |time: Millis, depth: Millis| time + depth + lag < self.now();
        let is_final = |time| is_behind(time, self.plan.finality);
        let transfer = self.history.transfers.iter().find(|transfer| transfer.nonce == nonce);
        let cancellation = self.history.cancellations.iter().find(|(cancelled, _)| *cancelled == nonce);
        match (transfer, cancellation) {
            (Some(transfer), _) if transfer.at.time < valid_before => {
                match is_behind(transfer.at.time, self.plan.confirmation) {
                    true => Finding::Transferred(transfer.presentation),
                    false => Finding::Open,
                }
            }
            (Some(transfer), _) if is_final(transfer.at.time) => Finding::Superseded,
            (_, Some((_, at))) if is_final(at.time) => Finding::Cancelled,
            _ if is_final(valid_before) => Finding::Expired,
            _ => Finding::Open,
        }
    }

    pub(crate) fn is_spent(&self, nonce: usize) -> bool {
        self.history.transfers.iter().any(|transfer| transfer.nonce == nonce)
            || self.history.cancellations.iter().any(|(cancelled, _)| *cancelled == nonce)
    }
}
