//! Asks a node about a purchase, with the resolver for the purchase's network.

use std::{
    num::NonZeroU64,
    time::{Duration, Instant},
};

use x402_idempotency::{Authorization, BoxError, Resolution, Resolver};
use x402_idempotency_evm::EvmResolver;
use x402_idempotency_solana::SolanaResolver;

/// After this long, a search of the chain is given up at the end of its try.
const LONGEST_SEARCH: Duration = Duration::from_secs(10 * 60);

pub enum Chain {
    Evm(EvmResolver),
    Solana(SolanaResolver),
}

impl Chain {
    pub fn of(authorization: &Authorization, url: &str, depth: Option<NonZeroU64>) -> Result<Self, BoxError> {
        let depth = depth.map_or(1, NonZeroU64::get);
        Ok(if authorization.network().starts_with("solana") {
            let node = x402_idempotency_solana::Node::from_url(url)?;
            Self::Solana(SolanaResolver::new([if depth > 1 { node.finalized() } else { node }]))
        } else {
            Self::Evm(EvmResolver::new([x402_idempotency_evm::Node::from_url(url)?.confirmations(depth)]))
        })
    }

    /// Goes on until the search ends, since a resolver keeps its place only while this process lives.
    pub async fn ask(&self, authorization: &Authorization) -> Result<Resolution, String> {
        let started = Instant::now();
        loop {
            let (answer, is_searching, state) = match self {
                Self::Evm(it) => (
                    it.resolve(authorization).await,
                    it.is_searching(authorization),
                    "its nonce is spent, and the transaction is not found yet",
                ),
                Self::Solana(it) => (
                    it.resolve(authorization).await,
                    it.is_searching(authorization),
                    "there is more history to read",
                ),
            };
            if !is_searching {
                return answer.map_err(|error| format!("the node gave no answer: {error}"));
            }
            if started.elapsed() > LONGEST_SEARCH {
                return Err(format!(
                    "the search is too slow on this node: {state}. Use another, or find it yourself and pass --settled"
                ));
            }
            eprintln!("searching: {state}");
        }
    }

    /// Whether [`ask`](Self::ask) proved an expiry that the payment does not show.
    pub fn has_expired(&self, authorization: &Authorization) -> bool {
        matches!(self, Self::Solana(resolver) if resolver.has_expired(authorization))
    }
}
