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

/// What the node proves, or why it gave no answer.
type Answer = Result<Resolution, String>;

/// Fails only if `url` is wrong, which `--force` must not pass over.
pub async fn ask(
    authorization: &Authorization,
    url: &str,
    depth: Option<NonZeroU64>,
) -> Result<Answer, BoxError> {
    let depth = depth.map_or(1, NonZeroU64::get);
    Ok(if authorization.network().starts_with("solana") {
        let node = x402_idempotency_solana::Node::from_url(url)?;
        let resolver = SolanaResolver::new([if depth > 1 { node.finalized() } else { node }]);
        search(resolver, SolanaResolver::is_searching, authorization, "there is more history to read").await
    } else {
        let resolver = EvmResolver::new([x402_idempotency_evm::Node::from_url(url)?.confirmations(depth)]);
        let state = "its nonce is spent, and the transaction is not found yet";
        search(resolver, EvmResolver::is_searching, authorization, state).await
    })
}

/// Goes on until the search ends, since a resolver keeps its place only while this process lives.
async fn search<R: Resolver>(
    resolver: R,
    is_searching: fn(&R, &Authorization) -> bool,
    authorization: &Authorization,
    state: &str,
) -> Answer {
    let started = Instant::now();
    loop {
        let answer = resolver.resolve(authorization).await;
        if !is_searching(&resolver, authorization) {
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
