use std::sync::Arc;

use sha2::{Digest, Sha256};
use tokio::sync::{Mutex, OwnedMutexGuard};
use x402_idempotency::{Authorization, Resolution, solana::Message};
use x402_idempotency_rpc::{Endpoint, Family, HeadStart, InvalidUrl, Searches};

use crate::{
    error::Error,
    inquiry::{Inquiry, Progress},
    rpc::{Commitment, Rpc},
};

/// One RPC endpoint. It serves whichever cluster its genesis hash names.
///
/// Clones share their pace under a rate limit, and their searches.
#[derive(Clone, derive_more::Debug)]
#[debug("Node {{ commitment: {commitment:?}, .. }}")]
pub struct Node {
    pub(crate) endpoint: Endpoint,
    shared: Arc<Shared>,
    commitment: Commitment,
}

#[derive(Default)]
struct Shared {
    /// Locked while the node is asked, so that those who wait share the answer.
    network: Mutex<Option<String>>,
    searches: Searches<Progress>,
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

    /// Counts a transfer as settled only once it is `finalized`.
    ///
    /// By default `confirmed` is enough, which is when facilitators report success. This makes a buyer wait
    /// longer. "Can never settle" always takes a finalized slot.
    #[must_use]
    pub fn finalized(mut self) -> Self {
        self.commitment = Commitment::Finalized;
        self
    }

    /// `None` if the node serves another network.
    pub(crate) async fn ask(
        &self,
        authorization: &Authorization,
        message: &Message,
        head_start: &HeadStart,
    ) -> Result<Option<Resolution>, Error> {
        let client = self.endpoint.client(Family::SOLANA);
        let (rpc, mut network) = (Rpc(&client), client.lock(&self.shared.network).await?);
        if network.is_none() {
            *network = Some(rpc.network().await?);
        }
        if network.as_deref() != Some(authorization.network()) {
            return Ok(None);
        }
        drop(network);

        let (_first, search) = (head_start.wait().await, self.shared.searches.get(key(message)));
        let mut progress = client.lock(&search).await?;
        let (inquiry, work) =
            (Inquiry { rpc, commitment: self.commitment, authorization, message }, progress.work());
        let answer = inquiry.run(&mut progress).await;
        progress.has_more = match &answer {
            Ok(None) => true,
            Err(Error::Call(error)) => error.is_out_of_time() && progress.work() > work,
            _ => false,
        };
        let resolution = answer?.unwrap_or(Resolution::Open);
        // A URL can come to point at another cluster, whose history lacks every transaction of this one.
        if resolution == Resolution::Never && rpc.network().await? != authorization.network() {
            self.shared.searches.forget(key(message));
            return Err(Error::OtherCluster);
        }
        Ok(Some(resolution))
    }

    pub(crate) fn idle_search(&self, message: &Message) -> Option<OwnedMutexGuard<Progress>> {
        self.shared.searches.idle(key(message))
    }
}

fn key(message: &Message) -> [u8; 32] {
    Sha256::digest(&message.bytes).into()
}

impl From<Endpoint> for Node {
    fn from(endpoint: Endpoint) -> Self {
        Self { endpoint, shared: Arc::default(), commitment: Commitment::Confirmed }
    }
}
