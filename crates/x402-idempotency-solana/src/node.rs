use std::{fmt, sync::Arc, time::Duration};

use moka::{policy::EvictionPolicy, sync::Cache};
use reqwest::{Client, Url};
use sha2::{Digest, Sha256};
use tokio::{
    sync::{Mutex, OnceCell},
    time::{Instant, timeout_at},
};
use x402_idempotency::{Authorization, Resolution, solana::Message};

use crate::{
    error::{Error, InvalidUrl},
    inquiry::{Inquiry, Progress},
    rpc::{Commitment, Rpc},
    transport::Transport,
};

const MAX_SEARCHES: u64 = 1000;
const LONGEST_TIMEOUT: Duration = Duration::from_secs(24 * 60 * 60);

/// One RPC endpoint. It serves whichever cluster its genesis hash names.
///
/// Clones share their pause under a rate limit, and their searches.
#[derive(Clone)]
pub struct Node {
    shared: Arc<Shared>,
    commitment: Commitment,
    timeout: Duration,
}

struct Shared {
    transport: Transport,
    network: OnceCell<String>,
    /// By the hash of the message.
    searches: Cache<[u8; 32], Arc<Mutex<Progress>>>,
}

impl Node {
    /// A node at an `http` or `https` URL. Nothing is sent until an authorization is resolved.
    ///
    /// # Errors
    ///
    /// If `url` is anything else.
    pub fn from_url(url: &str) -> Result<Self, InvalidUrl> {
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let searches = Cache::builder().max_capacity(MAX_SEARCHES).eviction_policy(EvictionPolicy::lru());
        let shared = Shared {
            transport: Transport::new(Client::new(), url.ok_or(InvalidUrl)?),
            network: OnceCell::new(),
            searches: searches.build(),
        };
        Ok(Self {
            shared: shared.into(),
            commitment: Commitment::Confirmed,
            timeout: Duration::from_secs(20),
        })
    }

    /// Counts a transfer as settled only once it is `finalized`.
    ///
    /// By default `confirmed` is enough, which is when facilitators report success. This makes a buyer wait
    /// longer. "Can never settle" always takes a finalized slot.
    #[must_use]
    pub fn finalized(mut self) -> Self {
        self.commitment = Commitment::Finalized;
        self
    }

    /// How long this node gets for one authorization, waits for a rate limit included. The default is 20
    /// seconds, and a guard gives its resolver 30. A search that runs out of time goes on in the next call.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout.min(LONGEST_TIMEOUT);
        self
    }

    /// `None` if the node serves another network.
    pub(crate) async fn ask(
        &self,
        authorization: &Authorization,
        message: &Message,
    ) -> Result<Option<Resolution>, Error> {
        let deadline = Instant::now() + self.timeout;
        let (rpc, late) =
            (Rpc { transport: &self.shared.transport, deadline }, |_| Error::Timeout(self.timeout));
        // CAIP-2 names a cluster by the start of its genesis hash.
        let name = async || rpc.genesis_hash().await.map(|hash| format!("solana:{hash:.32}"));
        let network =
            timeout_at(deadline, self.shared.network.get_or_try_init(name)).await.map_err(late)??;
        if network != authorization.network() {
            return Ok(None);
        }
        let search = self.shared.searches.get_with(key(message), Arc::default);
        let mut progress = timeout_at(deadline, search.lock()).await.map_err(late)?;
        let (inquiry, work) =
            (Inquiry { rpc, commitment: self.commitment, authorization, message }, progress.work());
        let answer = timeout_at(deadline, inquiry.run(&mut progress)).await.map_err(late).flatten();
        progress.has_more = match answer {
            Ok(None) => true,
            Err(Error::Timeout(_) | Error::RateLimited(_)) => progress.work() > work,
            _ => false,
        };
        answer.map(|answer| Some(answer.unwrap_or(Resolution::Open)))
    }

    pub(crate) fn has_named_its_network(&self) -> bool {
        self.shared.network.initialized()
    }

    /// Whether `test` holds of a search for `message` that no call is working on.
    pub(crate) fn has_search(&self, message: &Message, test: fn(&Progress) -> bool) -> bool {
        let search = self.shared.searches.get(&key(message));
        search.is_some_and(|search| search.try_lock().is_ok_and(|progress| test(&progress)))
    }
}

fn key(message: &Message) -> [u8; 32] {
    Sha256::digest(&message.bytes).into()
}

/// Leaves out the URL, which may hold an API key.
impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Node")
            .field("network", &self.shared.network.get())
            .field("commitment", &self.commitment)
            .field("timeout", &self.timeout)
            .finish_non_exhaustive()
    }
}
