use std::sync::Arc;

use futures_util::{FutureExt, StreamExt, stream::FuturesUnordered};
use x402_idempotency::{Authorization, BoxError, Resolution, Resolver, async_trait};

use crate::{
    error::{Error, InvalidUrl},
    inquiry::Progress,
    node::Node,
};

/// Proves from Solana whether an authorization settled. It only reads, and clones share their searches.
///
/// A payment on a network that none of its nodes serves is an error, which leaves the purchase unresolved.
#[derive(Clone, Debug)]
pub struct SolanaResolver {
    nodes: Arc<[Node]>,
}

impl SolanaResolver {
    /// A resolver for the clusters that `nodes` serve. Those of one cluster are asked at once, and the first
    /// proof counts.
    pub fn new(nodes: impl IntoIterator<Item = Node>) -> Self {
        Self { nodes: nodes.into_iter().collect() }
    }

    /// A resolver for the cluster of one node, with default settings. See [`Node::from_url`].
    ///
    /// # Errors
    ///
    /// If `url` is not an `http` or `https` URL.
    pub fn from_url(url: &str) -> Result<Self, InvalidUrl> {
        Ok(Self::new([Node::from_url(url)?]))
    }

    /// Whether the last call for `authorization` stopped part of the way through a search, so that another call
    /// would get further. A seller's retries and sweeps need not ask; a program that runs once can.
    pub fn is_searching(&self, authorization: &Authorization) -> bool {
        self.has_search(authorization, |progress| progress.has_more)
    }

    /// Whether an earlier call proved that the blockhash of `authorization` has expired, and found no transaction
    /// in all that the node has. It may have settled in history that the node has pruned.
    pub fn has_expired(&self, authorization: &Authorization) -> bool {
        self.has_search(authorization, Progress::has_expired)
    }

    fn has_search(&self, authorization: &Authorization, test: fn(&Progress) -> bool) -> bool {
        let message = authorization.solana_message();
        message.is_some_and(|message| self.nodes.iter().any(|node| node.has_search(message, test)))
    }
}

#[async_trait]
impl Resolver for SolanaResolver {
    async fn resolve(&self, authorization: &Authorization) -> Result<Resolution, BoxError> {
        let network = authorization.network();
        if !network.starts_with("solana:") {
            return Err(Error::NotSolana(network.to_owned()).into());
        }
        let Some(message) = authorization.solana_message() else { return Ok(Resolution::Open) };
        let mut answers: FuturesUnordered<_> = (self.nodes.iter())
            .map(|node| node.ask(authorization, message).map(move |answer| (node, answer)))
            .collect();

        let mut best = Err(Error::NoNode(network.to_owned()));
        while let Some((node, answer)) = answers.next().await {
            match answer {
                // A node that has fallen behind says this too, so the others are heard.
                Ok(Some(Resolution::Open)) => best = Ok(Resolution::Open),
                Ok(Some(proof)) => return Ok(proof),
                // One that names no network may be of another chain, and its error matters least.
                Err(error) if node.has_named_its_network() || matches!(best, Err(Error::NoNode(_))) => {
                    best = best.or(Err(error));
                }
                Ok(None) | Err(_) => {}
            }
        }
        Ok(best?)
    }
}
