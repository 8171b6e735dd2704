use std::sync::Arc;

use x402_idempotency::{Authorization, BoxError, Resolution, Resolver, async_trait};
use x402_idempotency_rpc::{Family, HeadStart, InvalidUrl, first_proof};

use crate::{error::Error, node::Node};

/// Proves from Solana whether an authorization settled. It only reads, and clones share their searches.
///
/// A payment on a network that none of its nodes serves is an error, which leaves the purchase unresolved.
#[derive(Clone, Debug)]
pub struct SolanaResolver {
    nodes: Arc<[Node]>,
}

impl SolanaResolver {
    /// A resolver for the clusters that `nodes` serve. Of several nodes for one cluster, the others are asked if
    /// the first fails, proves nothing or takes more than a second.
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
        let Some(message) = authorization.solana_message() else { return false };
        self.nodes.iter().filter_map(|node| node.idle_search(message)).any(|search| search.has_more)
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
        // This call may fail, or end, before a node comes to its search.
        for mut search in self.nodes.iter().filter_map(|node| node.idle_search(message)) {
            search.has_more = false;
        }
        let (head_start, nodes) = (HeadStart::default(), self.nodes.iter());
        let inquiries =
            nodes.map(|node| (&node.endpoint, node.ask(authorization, message, &head_start))).collect();
        Ok(first_proof(Family::SOLANA, inquiries).await?.ok_or_else(|| Error::NoNode(network.to_owned()))?)
    }
}
