use std::fmt;
use std::time::Duration;

use alloy_provider::{Provider, RootProvider};
use reqwest::Url;

use crate::InvalidUrl;
use crate::rpc::Rpc;

/// One RPC endpoint, with the settings that suit its chain and its provider.
#[derive(Clone)]
pub struct Node {
    pub(crate) rpc: Rpc,
    pub(crate) chain_id: Option<u64>,
    pub(crate) confirmations: u64,
    pub(crate) max_log_range: u64,
    pub(crate) timeout: Duration,
}

impl Node {
    /// A node at an `http` or `https` URL. Nothing is sent until an authorization is resolved.
    ///
    /// # Errors
    ///
    /// If `url` is anything else.
    pub fn from_url(url: &str) -> Result<Self, InvalidUrl> {
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        Ok(Self::from_provider(RootProvider::new_http(url.ok_or(InvalidUrl)?)))
    }

    /// A node behind an alloy provider of your own, for other transports, headers or rate limits.
    pub fn from_provider(provider: impl Provider + 'static) -> Self {
        Self {
            rpc: Rpc::new(provider.erased()),
            chain_id: None,
            confirmations: 1,
            max_log_range: 2000,
            timeout: Duration::from_secs(10),
        }
    }

    /// Names the chain that this node should serve. By default it serves whichever chain it reports.
    ///
    /// The node's own chain id is checked on every use either way. Naming it spares the node questions about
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

    /// How long this node gets to report its chain id, and then to decide one authorization.
    /// The default is 10 seconds, so that both fit in the 30 that a guard gives its resolver.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }
}

/// Leaves out the URL, which may hold an API key.
impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Node")
            .field("chain_id", &self.chain_id)
            .field("confirmations", &self.confirmations)
            .field("max_log_range", &self.max_log_range)
            .field("timeout", &self.timeout)
            .finish_non_exhaustive()
    }
}
