use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use alloy_provider::Provider;
use reqwest::Url;
use tokio::sync::watch;

use crate::InvalidUrl;
use crate::chain::Chain;
use crate::rpc::{Link, Rpc};
use crate::search::{Searches, Widths, searches};
use crate::transport::over_http;

/// One RPC endpoint, with the settings that suit its chain and its provider.
///
/// Clones share their pace under a rate limit, and what they have learnt from the node.
#[derive(Clone)]
pub struct Node {
    pub(crate) shared: Arc<Shared>,
    pub(crate) chain_id: Option<u64>,
    pub(crate) confirmations: u64,
    pub(crate) max_log_range: u64,
    timeout: Duration,
}

pub(crate) struct Shared {
    pub link: Arc<Link>,
    pub chain: Chain,
    pub widths: watch::Sender<Widths>,
    pub searches: Searches,
}

impl Node {
    /// A node at an `http` or `https` URL. Nothing is sent until an authorization is resolved.
    ///
    /// # Errors
    ///
    /// If `url` is anything else.
    pub fn from_url(url: &str) -> Result<Self, InvalidUrl> {
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        Ok(Self::from_provider(over_http(url.ok_or(InvalidUrl)?)))
    }

    /// A node behind an alloy provider of your own, for other transports, headers or rate limits.
    pub fn from_provider(provider: impl Provider + 'static) -> Self {
        Self {
            shared: Arc::new(Shared {
                link: Arc::new(Link::new(provider.erased())),
                chain: Chain::default(),
                widths: watch::Sender::default(),
                searches: searches(),
            }),
            chain_id: None,
            confirmations: 1,
            max_log_range: 2000,
            timeout: Duration::from_secs(10),
        }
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

    /// How long this node gets to report its chain id, and then to decide one authorization.
    /// The default is 10 seconds, so that both fit in the 30 that a guard gives its resolver.
    ///
    /// Time spent waiting out a rate limit is not counted, but a request that would wait longer than this fails.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Starts the clock of [`timeout`](Self::timeout).
    pub(crate) fn rpc(&self) -> Rpc {
        Rpc::new(self.shared.link.clone(), self.timeout)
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
