//! Decides one authorization at one node.
//!
//! Any two answers may come from different machines behind a load balancer. So every conclusion rests on
//! something that the node showed, in a block named by its hash, and never on something that it failed to show.

use std::collections::HashSet;

use alloy_primitives::B256;
use alloy_rpc_types_eth::{BlockId, BlockNumberOrTag};
use x402_idempotency::Resolution;

use crate::Node;
use crate::error::Error;
use crate::rail::{Evidence, Pinned};
use crate::rpc::{Block, Receipt, Rpc};
use crate::search::{LogScan, block_before, spending_block};

/// How many transactions one log search looks into. Only a Permit2 search can turn up more than one.
const MAX_CANDIDATES: usize = 200;

/// Where the nonce was spent.
struct Spend {
    block: Block,
    /// The transaction, if it made the pinned transfer.
    settlement: Option<B256>,
}

#[derive(Clone, Copy)]
enum Search {
    Logs,
    State,
}

pub(crate) struct Inquiry<'a> {
    node: &'a Node,
    rpc: &'a Rpc,
    pinned: &'a Pinned,
    /// The first failure on a path that had an alternative. It is reported if no path leads anywhere.
    failure: Option<Error>,
}

impl<'a> Inquiry<'a> {
    pub fn new(node: &'a Node, pinned: &'a Pinned) -> Self {
        Self { node, rpc: &node.rpc, pinned, failure: None }
    }

    pub async fn run(mut self) -> Result<Resolution, Error> {
        let head = self.rpc.block(BlockNumberOrTag::Latest).await?;
        if let Some(hint) = self.pinned.transaction_hint
            && let Some(spend) = self.spend_in_transaction(hint).await
        {
            return self.conclude(spend, &head).await;
        }
        if !self.is_spent_at(head.hash).await? {
            return self.conclude_unspent(&head).await;
        }

        // Logs that do not name the nonce can list any number of a busy payer's other payments.
        let searches = if self.pinned.logs_name_the_nonce() {
            [Search::Logs, Search::State]
        } else {
            [Search::State, Search::Logs]
        };
        for search in searches {
            let found = match search {
                Search::Logs => self.search_logs(&head).await,
                Search::State => self.search_state(&head).await,
            };
            if let Some(spend) = self.tolerate(found).flatten() {
                return self.conclude(spend, &head).await;
            }
        }
        self.failure.map_or(Ok(Resolution::Open), Err)
    }

    async fn conclude(&self, spend: Spend, head: &Block) -> Result<Resolution, Error> {
        let Some(transaction) = spend.settlement else {
            return Ok(if self.is_final(&spend.block).await? { Resolution::Never } else { Resolution::Open });
        };
        if !self.pinned.meets_terms {
            return Err(Error::OtherTerms);
        }
        let confirmations = head.number.saturating_sub(spend.block.number).saturating_add(1);
        if confirmations < self.node.confirmations {
            return Ok(Resolution::Open);
        }
        Ok(Resolution::settled(transaction.to_string()))
    }

    async fn conclude_unspent(&self, head: &Block) -> Result<Resolution, Error> {
        if head.timestamp < self.pinned.validity.end {
            return Ok(Resolution::Open);
        }
        let finalized = self.rpc.block(BlockNumberOrTag::Finalized).await?;
        if finalized.timestamp < self.pinned.validity.end {
            return Ok(Resolution::Open);
        }
        match self.is_spent_at(finalized.hash).await {
            Ok(false) => Ok(Resolution::Never),
            Ok(true) => Err(Error::Inconsistent(finalized.hash)),
            // Finality can trail by more blocks than a node keeps state for. A nonce is never unspent
            // again, so one that is clear in a later block of the same chain was clear in the final one.
            Err(_) if head.number > finalized.number && self.is_canonical(head).await? => {
                Ok(Resolution::Never)
            }
            Err(error) => Err(error),
        }
    }

    async fn search_logs(&mut self, head: &Block) -> Result<Option<Spend>, Error> {
        let start = block_before(self.rpc, self.pinned.likely_after, head).await?;
        let mut scan = LogScan::new(self.node, self.pinned.log_filter(), start, head.number);
        let mut seen = HashSet::new();
        while let Some(logs) = scan.next().await? {
            for log in logs {
                if seen.insert(log.transaction_hash)
                    && let Some(spend) = self.spend_in_transaction(log.transaction_hash).await
                {
                    return Ok(Some(spend));
                }
                if seen.len() == MAX_CANDIDATES {
                    return Ok(None);
                }
            }
        }
        Ok(None)
    }

    async fn search_state(&self, head: &Block) -> Result<Option<Spend>, Error> {
        let block = spending_block(self.rpc, self.pinned, head).await?;
        if self.is_spent_at(block.parent_hash).await? || !self.is_spent_at(block.hash).await? {
            return Ok(None);
        }
        let mut undecided = None;
        for receipt in self.rpc.receipts(&block).await? {
            match self.pinned.evidence(self.rpc, &receipt).await {
                Ok(Evidence::Unrelated) => {}
                Ok(evidence) => return Ok(Some(self.spend(block, &receipt, evidence))),
                Err(error) => undecided = Some(error),
            }
        }
        match undecided {
            Some(error) => Err(error),
            // The token should have logged what spent the nonce. One that did not is not understood.
            None if self.pinned.logs_name_the_nonce() => Ok(None),
            // The nonce was spent in this block, and none of its transactions made the pinned transfer.
            None => Ok(Some(Spend { block, settlement: None })),
        }
    }

    async fn spend_in_transaction(&mut self, transaction: B256) -> Option<Spend> {
        let found = async {
            let Some(receipt) = self.rpc.receipt(transaction).await? else { return Ok(None) };
            let evidence = self.pinned.evidence(self.rpc, &receipt).await?;
            if evidence == Evidence::Unrelated {
                return Ok(None);
            }
            // A node may still hand out the receipt from a block that was reorganised away.
            let block = self.rpc.block(receipt.block_number).await?;
            Ok((block.hash == receipt.block_hash).then(|| self.spend(block, &receipt, evidence)))
        };
        let found = found.await;
        self.tolerate(found).flatten()
    }

    fn spend(&self, block: Block, receipt: &Receipt, evidence: Evidence) -> Spend {
        // A nonce can be signed twice. An equal transfer at a time when the pinned one was invalid is another one.
        let settled = evidence == Evidence::Transferred && self.pinned.validity.contains(&block.timestamp);
        Spend { block, settlement: settled.then_some(receipt.transaction_hash) }
    }

    async fn is_final(&self, block: &Block) -> Result<bool, Error> {
        let finalized = self.rpc.block(BlockNumberOrTag::Finalized).await?;
        // In this order, or the block could be replaced between the two questions.
        Ok(block.number <= finalized.number && self.is_canonical(block).await?)
    }

    async fn is_canonical(&self, block: &Block) -> Result<bool, Error> {
        Ok(self.rpc.block(block.number).await?.hash == block.hash)
    }

    async fn is_spent_at(&self, block: B256) -> Result<bool, Error> {
        self.pinned.is_spent(self.rpc, BlockId::hash_canonical(block)).await
    }

    fn tolerate<T>(&mut self, result: Result<T, Error>) -> Option<T> {
        result
            .map_err(|error| {
                tracing::debug!(%error, "a step in resolving an authorization failed");
                self.failure.get_or_insert(error);
            })
            .ok()
    }
}
