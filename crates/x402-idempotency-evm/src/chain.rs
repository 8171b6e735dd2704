//! What one node has said about its chain, kept so that the purchases of a sweep need not each ask.
//!
//! A URL can come to point at another chain, where every nonce looks unspent. So the kept chain id only says
//! which node to ask. A proof has to rest on a block that is known to be of the right chain.

use std::collections::VecDeque;
use std::time::Duration;

use alloy_primitives::B256;
use alloy_rpc_types_eth::BlockNumberOrTag;
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::error::Error;
use crate::rpc::{Block, Rpc};

const KEPT_FOR: Duration = Duration::from_secs(30);
/// Inquiries that run side by side hold heads of different ages.
const KEPT_HEADS: usize = 64;

/// Each lock is held while the node is asked, so that those who wait for it share the answer.
#[derive(Default)]
pub(crate) struct Chain {
    identity: Mutex<Option<Identity>>,
    finality: Mutex<Option<Finality>>,
}

struct Identity {
    chain_id: u64,
    asked_at: Instant,
    /// Blocks that are known to be of that chain.
    heads: VecDeque<B256>,
}

struct Finality {
    chain_id: u64,
    asked_at: Instant,
    block: Block,
    /// The latest block at that time.
    head: B256,
}

pub(crate) enum Serves {
    /// The chain in question, with its latest block.
    It(Block),
    Another(u64),
}

impl Chain {
    pub async fn head(&self, rpc: &Rpc, chain_id: u64) -> Result<Serves, Error> {
        let mut identity = rpc.0.lock(&self.identity).await?;
        match identity.as_ref().filter(|kept| kept.asked_at.elapsed() < KEPT_FOR).map(|kept| kept.chain_id) {
            Some(actual) if actual != chain_id => Ok(Serves::Another(actual)),
            Some(_) => {
                drop(identity);
                let head = rpc.block(BlockNumberOrTag::Latest).await?;
                if let Some(kept) = &mut *rpc.0.lock(&self.identity).await? {
                    kept.follow(&head);
                }
                Ok(Serves::It(head))
            }
            None => {
                let fresh = identity.insert(Identity::ask(rpc).await?);
                if fresh.chain_id != chain_id {
                    return Ok(Serves::Another(fresh.chain_id));
                }
                let head = rpc.block(BlockNumberOrTag::Latest).await?;
                fresh.heads.push_back(head.hash);
                Ok(Serves::It(head))
            }
        }
    }

    /// Makes sure that `head` is of this chain. The node is asked only if no known block leads to it.
    pub async fn confirm(&self, rpc: &Rpc, chain_id: u64, head: &Block) -> Result<(), Error> {
        let mut identity = rpc.0.lock(&self.identity).await?;
        if identity.as_mut().is_some_and(|kept| kept.chain_id == chain_id && kept.follow(head)) {
            return Ok(());
        }
        let fresh = identity.insert(Identity::ask(rpc).await?);
        if fresh.chain_id != chain_id {
            return Err(Error::WrongChain { expected: chain_id, actual: fresh.chain_id });
        }
        fresh.heads.push_back(head.hash);
        Ok(())
    }

    /// A final block of this chain. A block stays final, so the kept one serves if it `is_late_enough`. If it is
    /// not, the node is asked again once it has a new head.
    pub async fn finalized(
        &self,
        rpc: &Rpc,
        chain_id: u64,
        head: &Block,
        is_late_enough: impl Fn(&Block) -> bool,
    ) -> Result<Block, Error> {
        let mut finality = rpc.0.lock(&self.finality).await?;
        if let Some(kept) = &*finality
            && kept.chain_id == chain_id
            && kept.asked_at.elapsed() < KEPT_FOR
            && (kept.head == head.hash || is_late_enough(&kept.block))
        {
            return Ok(kept.block.clone());
        }
        let block = rpc.block(BlockNumberOrTag::Finalized).await?;
        self.confirm(rpc, chain_id, head).await?;
        *finality =
            Some(Finality { chain_id, asked_at: Instant::now(), block: block.clone(), head: head.hash });
        Ok(block)
    }

    /// For a kept block that the node turned out not to have.
    pub async fn forget(&self, rpc: &Rpc) -> Result<(), Error> {
        *rpc.0.lock(&self.finality).await? = None;
        *rpc.0.lock(&self.identity).await? = None;
        Ok(())
    }
}

impl Identity {
    async fn ask(rpc: &Rpc) -> Result<Self, Error> {
        Ok(Self { chain_id: rpc.chain_id().await?, asked_at: Instant::now(), heads: VecDeque::new() })
    }

    /// Whether `head` is a known block or the child of one, which it then joins.
    fn follow(&mut self, head: &Block) -> bool {
        if self.heads.contains(&head.hash) {
            return true;
        }
        let is_child = self.heads.contains(&head.parent_hash);
        if is_child {
            self.heads.truncate(KEPT_HEADS - 1);
            self.heads.push_front(head.hash);
        }
        is_child
    }
}
