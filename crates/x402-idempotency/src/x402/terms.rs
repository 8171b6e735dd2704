//! What a payment is for, as its buyer or its seller says.

use super::network;
use crate::{base::Json, payment::lower_hex};

/// Each is `null` if it is not given.
#[derive(Default)]
pub(super) struct Terms<'a> {
    pub(super) scheme: Json<'a>,
    pub(super) network: Json<'a>,
    pub(super) asset: Json<'a>,
    pub(super) amount: Json<'a>,
    /// What version 1 calls the amount.
    pub(super) max_amount: Json<'a>,
    pub(super) recipient: Json<'a>,
    pub(super) timeout: Json<'a>,
    pub(super) flow: Json<'a>,
    pub(super) contract: Json<'a>,
    pub(super) method: Json<'a>,
}

impl<'a> Terms<'a> {
    /// Reads a payment's `accepted`, an offer of a challenge, or a call's `paymentRequirements`.
    pub(super) fn of(json: &Json<'a>) -> Self {
        let mut terms = Self::default();
        terms.overwrite_with(json);
        terms
    }

    pub(super) fn overwrite_with(&mut self, json: &Json<'a>) {
        let extra = &json["extra"];
        for (term, given) in [
            (&mut self.scheme, &json["scheme"]),
            (&mut self.network, &json["network"]),
            (&mut self.asset, &json["asset"]),
            (&mut self.amount, &json["amount"]),
            (&mut self.max_amount, &json["maxAmountRequired"]),
            (&mut self.recipient, &json["payTo"]),
            (&mut self.timeout, &json["maxTimeoutSeconds"]),
            (&mut self.flow, &extra["paymentFlow"]),
            (&mut self.contract, &extra["verifyingContract"]),
            (&mut self.method, &extra["assetTransferMethod"]),
        ] {
            if !given.is_null() {
                term.clone_from(given);
            }
        }
    }

    pub(super) fn network(&self) -> &str {
        network::canonical(self.network.as_str().unwrap_or_default())
    }

    /// Whether they name another way to transfer than the token's own.
    pub(super) fn are_redirected(&self) -> bool {
        // A payment through Circle Gateway has the shape of EIP-3009, and is signed for another contract.
        let contracts = self.asset.as_str().zip(self.contract.as_str());
        let is_for_token = self.contract.is_null()
            || contracts.is_some_and(|(token, other)| lower_hex(token) == lower_hex(other));
        !(is_for_token
            && (self.method.is_null() || matches!(self.method.as_str(), Some("eip3009" | "permit2"))))
    }
}
