//! Decides one authorization at one node.
//!
//! Any two answers may come from different machines behind a load balancer. So every conclusion rests on
//! something that the node showed, in a block named by its hash, and never on something that it failed to show.

use alloy_primitives::B256;
use alloy_rpc_types_eth::BlockId;
use x402_idempotency::Resolution;

use crate::error::Error;
use crate::node::Node;
use crate::rail::{Evidence, Pinned};
use crate::rpc::{Block, Receipt, Rpc};
use crate::search::{MAX_CANDIDATES, Progress};

/// How many log requests an EIP-3009 search makes before it tries the state, which few nodes keep for long.
const LOGS_BEFORE_STATE: u32 = 12;

/// Where the nonce was spent.
struct Spend {
    block: Block,
    /// The transaction, if it made the pinned transfer.
    settlement: Option<B256>,
}

pub(crate) struct Inquiry<'a> {
    node: &'a Node,
    rpc: Rpc,
    chain_id: u64,
    pinned: &'a Pinned,
    head: Block,
    /// The first failure on a path that had an alternative. It is reported if no path leads anywhere.
    failure: Option<Error>,
}

impl<'a> Inquiry<'a> {
    pub fn new(node: &'a Node, chain_id: u64, pinned: &'a Pinned, head: Block) -> Self {
        Self { node, rpc: node.rpc(), chain_id, pinned, head, failure: None }
    }

    pub async fn run(mut self) -> Result<Resolution, Error> {
        if let Some(hint) = self.pinned.transaction_hint
            && let Some(spend) = self.spend_in_transaction(hint).await?
        {
            return self.conclude(spend).await;
        }
        if !self.is_spent_at(self.head.hash).await? {
            return self.conclude_unspent().await;
        }
        let progress = self.node.shared.searches.get(self.pinned.key);
        let found = self.search(&mut *progress.lock().await).await?;
        match found {
            Some(spend) => self.conclude(spend).await,
            None => self.failure.map_or(Ok(Resolution::Open), Err),
        }
    }

    async fn conclude(&self, spend: Spend) -> Result<Resolution, Error> {
        let Some(transaction) = spend.settlement else {
            return Ok(if self.is_final(&spend.block).await? { Resolution::Never } else { Resolution::Open });
        };
        if !self.pinned.meets_terms {
            return Err(Error::OtherTerms);
        }
        let confirmations = self.head.number.saturating_sub(spend.block.number).saturating_add(1);
        if confirmations < self.node.confirmations {
            return Ok(Resolution::Open);
        }
        self.node.shared.chain.confirm(&self.rpc, self.chain_id, &self.head).await?;
        Ok(Resolution::settled(transaction.to_string()))
    }

    async fn conclude_unspent(&self) -> Result<Resolution, Error> {
        let is_too_late = |block: &Block| block.timestamp >= self.pinned.validity.end;
        if !is_too_late(&self.head) {
            return Ok(Resolution::Open);
        }
        let Some(finalized) = self.finalized(is_too_late).await? else { return Ok(Resolution::Open) };
        match self.is_spent_at(finalized.hash).await {
            Ok(false) => Ok(Resolution::Never),
            Ok(true) => Err(Error::Inconsistent(finalized.hash)),
            Err(error) if error.ends_the_call() => Err(error),
            // Finality can trail by more blocks than a node keeps state for. A nonce is never unspent
            // again, so one that is clear in a later block of the same chain was clear in the final one.
            Err(error) => {
                self.expect_on_chain(&finalized).await?;
                let is_later = self.head.number > finalized.number && self.is_canonical(&self.head).await?;
                if is_later { Ok(Resolution::Never) } else { Err(error) }
            }
        }
    }

    /// Goes on to the end of the round. Whatever finds the spend stays as it is, so the next call finds it at once.
    async fn search(&mut self, progress: &mut Progress) -> Result<Option<Spend>, Error> {
        let located = self.locate_start(progress).await;
        self.tolerate(located)?;
        let start = progress.start.block().min(self.head.number);
        // Logs that do not name the nonce can list any number of a busy payer's other payments.
        let logs_first = if self.pinned.logs_name_the_nonce() { LOGS_BEFORE_STATE } else { 0 };
        let mut ruled_out = 0;
        while ruled_out < MAX_CANDIDATES {
            let has_logs_left = progress.logs.has_requests_left();
            if let Some(&candidate) = progress.candidates.front() {
                let found = self.spend_in_transaction(candidate).await;
                // One that takes a whole call by itself would hold the search up for good.
                if found.as_ref().is_err_and(Error::is_timeout) && !progress.has_advanced {
                    progress.candidates.pop_front();
                }
                if let Some(spend) = found? {
                    return Ok(Some(spend));
                }
                progress.candidates.pop_front();
                ruled_out += 1;
            } else if !progress.is_state_searched && (progress.logs.requests >= logs_first || !has_logs_left)
            {
                let found = self.search_state(progress, start).await;
                // So would a node that never gets round to questions about old state.
                progress.is_state_searched = found.is_err() && !progress.has_advanced;
                if let Some(spend) = self.tolerate(found)?.flatten() {
                    return Ok(Some(spend));
                }
                progress.is_state_searched = true;
            } else if has_logs_left {
                let (filter, blocks) = (self.pinned.log_filter(), (start, self.head.number));
                let Node { shared, max_log_range, .. } = self.node;
                let logs =
                    progress.logs.step(&self.rpc, &shared.widths, *max_log_range, filter, blocks).await;
                let mut named: Vec<_> =
                    self.tolerate(logs)?.iter().flatten().map(|log| log.transaction_hash).collect();
                named.dedup();
                progress.candidates = named.iter().copied().take(MAX_CANDIDATES).collect();
            } else {
                progress.next_round();
                break;
            }
            progress.has_advanced = true;
        }
        Ok(None)
    }

    async fn locate_start(&self, progress: &mut Progress) -> Result<(), Error> {
        let time = self.pinned.likely_after;
        if progress.start.is_new() {
            progress.start.learn(time, &self.head);
        }
        while let Some(number) = progress.start.probe(time) {
            // A node that answered with another block would keep this going for ever.
            progress.start.learn(time, &Block { number, ..self.rpc.block(number).await? });
            progress.has_advanced = true;
        }
        Ok(())
    }

    async fn search_state(&self, progress: &mut Progress, start: u64) -> Result<Option<Spend>, Error> {
        while let Some(number) = progress.state.probe(start, self.head.number) {
            match self.pinned.is_spent(&self.rpc, BlockId::number(number)).await {
                Err(error) if error.ends_the_call() => return Err(error),
                // No answer means that the state is pruned, or older than the contract. Either way, look later.
                answer => progress.state.learn(number, answer.unwrap_or(false)),
            }
            progress.has_advanced = true;
        }
        let block = self.rpc.block(progress.state.first_spent()).await?;
        if self.is_spent_at(block.parent_hash).await? || !self.is_spent_at(block.hash).await? {
            return Ok(None);
        }
        let mut undecided = None;
        for receipt in self.rpc.receipts(&block).await? {
            match self.pinned.evidence(&self.rpc, &receipt).await {
                Ok(Evidence::Unrelated) => {}
                Ok(evidence) => return Ok(Some(self.spend(block, &receipt, evidence))),
                Err(error) if error.ends_the_call() => return Err(error),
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

    async fn spend_in_transaction(&mut self, transaction: B256) -> Result<Option<Spend>, Error> {
        let found = async {
            let Some(receipt) = self.rpc.receipt(transaction).await? else { return Ok(None) };
            let evidence = self.pinned.evidence(&self.rpc, &receipt).await?;
            if evidence == Evidence::Unrelated {
                return Ok(None);
            }
            // A node may still hand out the receipt from a block that was reorganised away.
            let block = self.rpc.block(receipt.block_number).await?;
            Ok((block.hash == receipt.block_hash).then(|| self.spend(block, &receipt, evidence)))
        };
        let found = found.await;
        Ok(self.tolerate(found)?.flatten())
    }

    fn spend(&self, block: Block, receipt: &Receipt, evidence: Evidence) -> Spend {
        // A nonce can be signed twice. An equal transfer at a time when the pinned one was invalid is another one.
        let settled = evidence == Evidence::Transferred && self.pinned.validity.contains(&block.timestamp);
        Spend { block, settlement: settled.then_some(receipt.transaction_hash) }
    }

    async fn is_final(&self, block: &Block) -> Result<bool, Error> {
        let Some(finalized) = self.finalized(|finalized| finalized.number >= block.number).await? else {
            return Ok(false);
        };
        self.expect_on_chain(&finalized).await?;
        // In this order, or the block could be replaced between the two questions.
        self.is_canonical(block).await
    }

    /// A final block that `is_late_enough`, if there is one. It may be kept from an earlier call.
    async fn finalized(&self, is_late_enough: impl Fn(&Block) -> bool) -> Result<Option<Block>, Error> {
        let chain = &self.node.shared.chain;
        let block = chain.finalized(&self.rpc, self.chain_id, &self.head, &is_late_enough).await?;
        Ok(Some(block).filter(is_late_enough))
    }

    /// A kept final block says nothing about a node that has since moved to another chain.
    async fn expect_on_chain(&self, finalized: &Block) -> Result<(), Error> {
        if self.is_canonical(finalized).await? {
            return Ok(());
        }
        self.node.shared.chain.forget(&self.rpc).await?;
        Err(Error::Inconsistent(finalized.hash))
    }

    async fn is_canonical(&self, block: &Block) -> Result<bool, Error> {
        Ok(self.rpc.block(block.number).await?.hash == block.hash)
    }

    async fn is_spent_at(&self, block: B256) -> Result<bool, Error> {
        self.pinned.is_spent(&self.rpc, BlockId::hash_canonical(block)).await
    }

    fn tolerate<T>(&mut self, result: Result<T, Error>) -> Result<Option<T>, Error> {
        match result {
            Err(error) if !error.ends_the_call() => {
                tracing::debug!(%error, "a step in resolving an authorization failed");
                self.failure.get_or_insert(error);
                Ok(None)
            }
            result => result.map(Some),
        }
    }
}
