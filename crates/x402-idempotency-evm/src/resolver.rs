use std::sync::Arc;

use tokio::sync::OwnedMutexGuard;
use x402_idempotency::{Authorization, BoxError, Resolution, Resolver, async_trait};
use x402_idempotency_rpc::{Family, HeadStart, InvalidUrl, first_proof};

use crate::chain::Serves;
use crate::error::Error;
use crate::inquiry::Inquiry;
use crate::node::Node;
use crate::rail::Pinned;
use crate::search::Progress;

/// Proves from an EVM chain whether an authorization settled. It only reads, and clones share their connections.
///
/// A payment on a network that none of its nodes serves is an error, which leaves the purchase unresolved.
#[derive(Clone, Debug)]
pub struct EvmResolver {
    nodes: Arc<[Node]>,
}

impl EvmResolver {
    /// A resolver for the chains that `nodes` serve.
    ///
    /// Of several nodes for one chain, the quickest to answer is asked first. The others are asked if it
    /// fails, proves nothing or takes more than a second.
    pub fn new(nodes: impl IntoIterator<Item = Node>) -> Self {
        Self { nodes: nodes.into_iter().collect() }
    }

    /// A resolver for the chain of one node, with default settings. See [`Node::from_url`].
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
        let Ok(pinned) = Pinned::read(authorization) else { return false };
        self.idle_searches(pinned.key).any(|search| search.has_more())
    }

    fn idle_searches(&self, key: [u8; 32]) -> impl Iterator<Item = OwnedMutexGuard<Progress>> {
        self.nodes.iter().filter_map(move |node| node.shared.searches.idle(key))
    }
}

#[async_trait]
impl Resolver for EvmResolver {
    async fn resolve(&self, authorization: &Authorization) -> Result<Resolution, BoxError> {
        let chain_id = chain_id(authorization.network())?;
        let pinned = Pinned::read(authorization)?;
        if !authorization.is_on_known_rail() {
            // It has the shape of a transfer of the token, and may settle somewhere else.
            return Ok(Resolution::Open);
        }

        // This call may fail before it comes to a search.
        self.idle_searches(pinned.key).for_each(|mut search| search.has_advanced = false);

        let head_start = HeadStart::default();
        let nodes = self.nodes.iter().filter(|node| node.chain_id.is_none_or(|id| id == chain_id));
        let inquiries =
            nodes.map(|node| (&node.endpoint, ask(node, chain_id, &pinned, &head_start))).collect();
        let resolution = first_proof(Family::EVM, inquiries).await?.ok_or(Error::NoNode(chain_id))?;
        if resolution != Resolution::Open {
            self.nodes.iter().for_each(|node| node.shared.searches.forget(pinned.key));
        }
        Ok(resolution)
    }
}

fn chain_id(network: &str) -> Result<u64, Error> {
    let id = network.strip_prefix("eip155:").and_then(|id| id.parse().ok());
    id.ok_or_else(|| Error::NotEvm(network.to_owned()))
}

/// `None` if the node serves another chain.
async fn ask(
    node: &Node,
    chain_id: u64,
    pinned: &Pinned,
    head_start: &HeadStart,
) -> Result<Option<Resolution>, Error> {
    // All nodes get this far at once, so that one that hangs delays no other.
    let head = match node.shared.chain.head(&node.rpc(), chain_id).await? {
        Serves::It(head) => head,
        Serves::Another(_) if node.chain_id.is_none() => return Ok(None),
        Serves::Another(actual) => return Err(Error::WrongChain { expected: chain_id, actual }),
    };
    let _first = head_start.wait().await;
    Inquiry::new(node, chain_id, pinned, head).run().await.map(Some)
}
