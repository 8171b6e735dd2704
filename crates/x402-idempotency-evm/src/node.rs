use std::sync::Arc;

use tokio::sync::watch;
use x402_idempotency_rpc::{Endpoint, Family, InvalidUrl, Searches};

use crate::chain::Chain;
use crate::rpc::Rpc;
use crate::search::{Progress, Widths};

/// One RPC endpoint, with the settings that suit its chain and its provider.
///
/// Clones share their pace under a rate limit, and what they have learnt from the node.
#[derive(Clone, derive_more::Debug)]
pub struct Node {
    pub(crate) endpoint: Endpoint,
    #[debug(skip)]
    pub(crate) shared: Arc<Shared>,
    pub(crate) chain_id: Option<u64>,
    pub(crate) confirmations: u64,
    pub(crate) max_log_range: u64,
}

#[derive(Default)]
pub(crate) struct Shared {
    pub chain: Chain,
    pub widths: watch::Sender<Widths>,
    pub searches: Searches<Progress>,
}

impl Node {
    /// A node at an `http` or `https` URL. Nothing is sent until an authorization is resolved.
    ///
    /// # Errors
    ///
    /// If `url` is anything else.
    pub fn from_url(url: &str) -> Result<Self, InvalidUrl> {
        Endpoint::from_url(url).map(Self::from)
    }

    /// Names the chain that this node should serve. By default it serves whichever chain it reports.
    ///
    /// The node's own chain id is checked either way. Naming it spares the node questions about
    /// other chains, and makes a mixed-up URL an error that says so.
    #[must_use]
    pub fn chain_id(mut self, chain_id: u64) -> Self {
        self.chain_id = Some(chain_id);
        self
    }

    /// How many blocks, its own included, must hold a transfer before it counts as settled.
    ///
    /// The default and the least is 1, which is when facilitators report success. More makes a buyer wait
    /// longer, and lowers the risk of serving one whose transfer a reorganisation then undoes.
    /// "Can never settle" ignores this and always takes a final block.
    #[must_use]
    pub fn confirmations(mut self, confirmations: u64) -> Self {
        self.confirmations = confirmations.max(1);
        self
    }

    /// The most blocks to ask for in one `eth_getLogs`. The default is 2,000.
    ///
    /// A search that is refused narrows its range by itself, so setting your provider's cap only saves requests.
    #[must_use]
    pub fn max_log_range(mut self, blocks: u64) -> Self {
        self.max_log_range = blocks.max(1);
        self
    }

    /// Starts a run of calls, with a time limit of its own.
    pub(crate) fn rpc(&self) -> Rpc {
        Rpc(self.endpoint.client(Family::EVM))
    }
}

impl From<Endpoint> for Node {
    fn from(endpoint: Endpoint) -> Self {
        Self { endpoint, shared: Arc::default(), chain_id: None, confirmations: 1, max_log_range: 2000 }
    }
}
