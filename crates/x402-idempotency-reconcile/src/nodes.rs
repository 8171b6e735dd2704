//! Nodes of any kind, by the network that each says it serves.

use std::{collections::BTreeSet, fmt, sync::Arc};

use futures_util::future::join_all;
use x402_idempotency::BoxError;
use x402_idempotency_evm::EvmReader;
use x402_idempotency_rpc::{
    Endpoint, Family, InvalidUrl,
    reading::{Lookup, Reader, Token, Transaction},
};
use x402_idempotency_solana::SolanaReader;

/// EVM and Solana nodes, each known by the network that it named. They are only read. Clones share them.
#[derive(Clone, Default)]
pub struct Nodes {
    readers: Vec<Arc<dyn Reader>>,
    /// Why each of the others named no network.
    silent: Vec<String>,
}

/// Why no node gave an answer. It says nothing about the chain, and never holds a URL.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum NodeError {
    /// Each node serves another network, or named none.
    #[error("no node serves {network:.80}{}", silent.iter().map(|it| format!("; {it}")).collect::<String>())]
    NoNode {
        /// The network that was asked about.
        network: String,
        /// What went wrong with each node that named no network.
        silent: Vec<String>,
    },
    /// The nodes of the network failed.
    #[error("the node gave no answer: {0}")]
    NoAnswer(#[source] BoxError),
}

impl Nodes {
    /// Asks each node for its network. One that names none is left out, and is listed by [`silent`](Self::silent).
    ///
    /// # Errors
    ///
    /// If a URL is not an `http` or `https` URL.
    pub async fn connect(urls: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, InvalidUrl> {
        let endpoints = urls.into_iter().map(|url| Endpoint::from_url(url.as_ref().trim()));
        let (endpoints, mut nodes) = (endpoints.collect::<Result<Vec<_>, _>>()?, Self::default());
        for (index, reader) in join_all(endpoints.iter().map(reader_of)).await.into_iter().enumerate() {
            match reader {
                Ok(reader) => nodes.readers.push(reader),
                Err(error) => nodes.silent.push(format!("node {} named no network: {error}", index + 1)),
            }
        }
        Ok(nodes)
    }

    /// The networks that are served, in CAIP-2 form.
    pub fn networks(&self) -> BTreeSet<&str> {
        self.readers.iter().map(|reader| reader.network()).collect()
    }

    /// A sentence for each node that named no network. It gives the node's place in the list, and not its URL.
    pub fn silent(&self) -> &[String] {
        &self.silent
    }

    /// What one transaction did. It is [`Lookup::Missing`] only if every node of the network says so.
    ///
    /// # Errors
    ///
    /// If no node has it, and not all of them answered.
    pub async fn transaction(&self, network: &str, hash: &str) -> Result<Lookup, NodeError> {
        let mut answer = Ok(Lookup::Missing);
        for reader in self.of(network)? {
            match reader.transaction(hash).await {
                Ok(Lookup::Missing) => {}
                Ok(
                    found @ (Lookup::Failed { is_final: true }
                    | Lookup::Succeeded(Transaction { is_final: true, .. })),
                ) => {
                    return Ok(found);
                }
                // Another node may be further.
                Ok(found) => answer = Ok(found),
                Err(error) if matches!(answer, Ok(Lookup::Missing)) => {
                    answer = Err(NodeError::NoAnswer(error))
                }
                Err(_) => {}
            }
        }
        answer
    }

    /// A token's decimals, and its symbol where that is known.
    ///
    /// # Errors
    ///
    /// If no node answers, or `asset` is no token.
    pub async fn token(&self, network: &str, asset: &str) -> Result<Token, NodeError> {
        let mut error = self.no_node(network);
        for reader in self.of(network)? {
            match reader.token(asset).await {
                Ok(token) => return Ok(token),
                Err(cause) => error = NodeError::NoAnswer(cause),
            }
        }
        Err(error)
    }

    /// It is never empty.
    pub(crate) fn of(&self, network: &str) -> Result<Vec<&dyn Reader>, NodeError> {
        let readers: Vec<_> =
            self.readers.iter().map(|it| &**it).filter(|it| it.network() == network).collect();
        if readers.is_empty() { Err(self.no_node(network)) } else { Ok(readers) }
    }

    fn no_node(&self, network: &str) -> NodeError {
        NodeError::NoNode { network: network.to_owned(), silent: self.silent.clone() }
    }
}

impl fmt::Debug for Nodes {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Nodes").field("networks", &self.networks()).finish_non_exhaustive()
    }
}

async fn reader_of(endpoint: &Endpoint) -> Result<Arc<dyn Reader>, BoxError> {
    match EvmReader::connect(endpoint).await {
        Ok(reader) => Ok(Arc::new(reader)),
        Err(_) if endpoint.family() == Some(Family::SOLANA) => {
            Ok(Arc::new(SolanaReader::connect(endpoint).await?))
        }
        Err(error) => Err(error),
    }
}
