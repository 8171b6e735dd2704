//! How much a buyer signs for, and in which tokens.

use x402_idempotency::ledger::{is_usdc, search_form};
use x402_types::scheme::client::PaymentCandidate;

/// One dollar.
const USUAL_USDC_UNITS: u128 = 1_000_000;

#[derive(Default)]
pub(crate) struct Ceilings {
    pub(crate) usdc: Option<u128>,
    /// By network and asset. The last for a token counts.
    tokens: Vec<((String, String), u128)>,
}

impl Ceilings {
    pub(crate) fn allow(&mut self, network: &str, asset: &str, units: u128) {
        self.tokens.push(((network.trim().to_owned(), search_form(asset)), units));
    }

    /// Removes the offers that must not be signed, and says why.
    pub(crate) fn apply(&self, candidates: &mut Vec<PaymentCandidate>) -> Vec<String> {
        let unknown = candidates.extract_if(.., |candidate| self.of(candidate).is_none()).last();
        let unknown = unknown.map(|PaymentCandidate { asset, chain_id, .. }| {
            format!(
                "an offer is in the token {asset:?} on {chain_id}, which needs a ceiling from `allow_token`"
            )
        });
        let too_dear = candidates.extract_if(.., |it| self.of(it).is_some_and(|ceiling| it.amount > ceiling));
        let too_dear = too_dear.min_by_key(|candidate| candidate.amount).map(|least| {
            format!(
                "an offer asks for {}, above the ceiling of {}",
                least.amount,
                self.of(&least).unwrap_or(0)
            )
        });
        unknown.into_iter().chain(too_dear).collect()
    }

    fn of(&self, candidate: &PaymentCandidate) -> Option<u128> {
        let token = (candidate.chain_id.to_string(), search_form(&candidate.asset));
        let own = self.tokens.iter().rev().find(|(known, _)| *known == token).map(|(_, units)| *units);
        own.or(is_usdc(&token.0, &token.1).then_some(self.usdc.unwrap_or(USUAL_USDC_UNITS)))
    }
}
