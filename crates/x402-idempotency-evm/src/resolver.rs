use std::sync::Arc;

use async_trait::async_trait;
use futures_util::stream::{FuturesUnordered, StreamExt};
use x402_idempotency::{Authorization, BoxError, Resolution, Resolver};

use crate::error::Error;
use crate::inquiry::Inquiry;
use crate::rail::Pinned;
use crate::{InvalidUrl, Node};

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
    /// Of several nodes for one chain, the quickest to report its chain id is asked, and the next if that fails.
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
}

#[async_trait]
impl Resolver for EvmResolver {
    async fn resolve(&self, authorization: &Authorization) -> Result<Resolution, BoxError> {
        let chain_id = chain_id(authorization.network())?;
        let pinned = Pinned::read(authorization)?;

        // All are asked for their chain id at once, so that one that hangs delays no other. They then take turns.
        let turn = tokio::sync::Mutex::new(());
        let mut inquiries = FuturesUnordered::new();
        for node in self.nodes.iter().filter(|node| node.chain_id.is_none_or(|id| id == chain_id)) {
            let (pinned, turn) = (&pinned, &turn);
            inquiries.push(async move {
                if !serves(node, chain_id).await? {
                    return Ok(None);
                }
                let _turn = turn.lock().await;
                in_time(node, Inquiry::new(node, pinned).run()).await.map(Some)
            });
        }

        let mut failure = Error::NoNode(chain_id);
        while let Some(outcome) = inquiries.next().await {
            match outcome {
                Ok(Some(resolution)) => return Ok(resolution),
                Ok(None) => {}
                Err(error) => failure = error,
            }
        }
        Err(failure.into())
    }
}

fn chain_id(network: &str) -> Result<u64, Error> {
    let id = network.strip_prefix("eip155:").and_then(|id| id.parse().ok());
    id.ok_or_else(|| Error::NotEvm(network.to_owned()))
}

/// Asked every time, since a URL can come to point at another chain, where every nonce looks unspent.
async fn serves(node: &Node, expected: u64) -> Result<bool, Error> {
    let actual = in_time(node, node.rpc.chain_id()).await?;
    if actual != expected && node.chain_id.is_some() {
        return Err(Error::WrongChain { expected, actual });
    }
    Ok(actual == expected)
}

async fn in_time<T>(node: &Node, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    tokio::time::timeout(node.timeout, work).await.unwrap_or(Err(Error::Timeout(node.timeout)))
}
