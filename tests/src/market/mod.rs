//! What the sellers of one test share: a network that settles their payments, and a store.

mod evm;
mod mock;
mod solana;

use std::{ops::Deref, path::Path, sync::Arc};

use tempfile::TempDir;

pub use self::{
    evm::Evm,
    mock::{Mock, quiet},
    solana::{Solana, SolanaPurchase},
};
use crate::{seller::Seller, servers::Redis};

/// A facilitator, and the place where its payments are counted.
pub trait Network {
    /// Where sellers reach the facilitator.
    fn facilitator_url(&self) -> &str;

    /// The node that a seller's resolver asks, if there is one.
    fn node_url(&self) -> Option<String>;
}

/// Dereferences to its network: [`Mock`], [`Evm`] or [`Solana`]. Its clones are the same market.
#[derive(Clone)]
pub struct Market<N = Mock> {
    network: N,
    folder: Arc<TempDir>,
    store_url: String,
    _redis: Option<Arc<Redis>>,
}

impl<N: Network> Market<N> {
    fn on(network: N) -> Self {
        let folder = Arc::new(tempfile::tempdir().unwrap());
        Self { network, store_url: sqlite_in(folder.path()), folder, _redis: None }
    }

    /// Moves the store to a Redis of its own.
    pub fn with_redis(self) -> Self {
        let redis = Redis::start();
        Self { store_url: redis.url(), _redis: Some(Arc::new(redis)), ..self }
    }

    /// Moves the store to a server that the test runs.
    pub fn with_store_url(self, url: &str) -> Self {
        Self { store_url: url.to_owned(), ..self }
    }

    /// The store that processes share. It is [`sqlite_url`](Self::sqlite_url) unless it was moved.
    pub fn store_url(&self) -> &str {
        &self.store_url
    }

    /// A SQLite file in the market's folder, which its first user creates.
    pub fn sqlite_url(&self) -> String {
        sqlite_in(self.folder.path())
    }

    /// A folder that lasts as long as the market does.
    pub fn folder(&self) -> &Arc<TempDir> {
        &self.folder
    }

    /// Starts a `test-seller` on the market's facilitator, node and store, with further `flags`.
    pub async fn seller(&self, flags: &[&str]) -> Seller {
        let node = self.node_url();
        let node = node.iter().flat_map(|url| ["--rpc", url]);
        let shared: Vec<_> = ["--store", &self.store_url].into_iter().chain(node).collect();
        Seller::start(self.facilitator_url(), &[&shared, flags].concat()).await
    }
}

impl<N> Deref for Market<N> {
    type Target = N;

    fn deref(&self) -> &N {
        &self.network
    }
}

fn sqlite_in(folder: &Path) -> String {
    format!("sqlite://{}/store.db", folder.display())
}
