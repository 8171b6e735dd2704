//! Reads transactions, tokens and an account's credits, for comparing the books with the chain.

mod listing;
mod receipt;

use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use alloy_primitives::{Address, B256};
use alloy_rpc_types_eth::{BlockId, BlockNumberOrTag};
use alloy_sol_types::sol;
use tokio::sync::Mutex;
use x402_idempotency::{Authorization, BoxError, async_trait};
use x402_idempotency_rpc::reading::{
    Account, Cursor, Listing, Lookup, Reader, Stretch, Tip, Token, Transaction, Transfer,
};
use x402_idempotency_rpc::{Endpoint, Family};

use self::listing::Ranges;
use crate::error::Error;
use crate::rpc::{Block, Rpc};
use crate::search::{CLOSE_BLOCKS, Start};

/// About 25,000 logs. A range with more is asked for in parts.
const MAX_ANSWER_BYTES: usize = 16 << 20;
const LONGEST_SYMBOL: usize = 12;

sol! {
    function decimals() view returns (uint8);
    function symbol() view returns (string);
}

/// An EVM node as `x402-idempotency-reconcile` reads it. Use it through that crate.
pub struct EvmReader {
    rpc: Rpc,
    network: String,
    ranges: Mutex<Ranges>,
    /// The newest block that is known to be final.
    final_block: AtomicU64,
}

impl EvmReader {
    /// Asks the node for its chain.
    ///
    /// # Errors
    ///
    /// If it names none.
    pub async fn connect(endpoint: &Endpoint) -> Result<Self, BoxError> {
        let rpc = Rpc(endpoint.patient_client(Family::EVM).with_answers_up_to(MAX_ANSWER_BYTES));
        let network = format!("eip155:{}", rpc.chain_id().await?);
        Ok(Self { rpc, network, ranges: Mutex::default(), final_block: AtomicU64::new(0) })
    }

    async fn finalized(&self) -> Result<Block, Error> {
        let block = self.rpc.block(BlockNumberOrTag::Finalized).await?;
        self.final_block.fetch_max(block.number, Relaxed);
        Ok(block)
    }

    async fn is_final(&self, block: u64) -> bool {
        block <= self.final_block.load(Relaxed) || self.finalized().await.is_ok_and(|it| block <= it.number)
    }

    /// A block at `time` or shortly before it.
    async fn block_at(&self, time: u64, tip: &Tip) -> u64 {
        let mut start = Start::default();
        start.learn(time, &Block { number: tip.final_block, timestamp: tip.final_time, ..Block::default() });
        while let Some(number) = start.probe(time) {
            match self.rpc.block(number).await {
                Ok(block) if block.number == number => start.learn(time, &block),
                // A pruned node may lack it. Taken for an early one, it makes the listing start too soon at worst.
                _ => start.learn(time, &Block { number, ..Block::default() }),
            }
        }
        start.block()
    }
}

#[async_trait]
impl Reader for EvmReader {
    fn network(&self) -> &str {
        &self.network
    }

    async fn tip(&self) -> Result<Tip, BoxError> {
        let (last, latest) = (self.finalized().await?, self.rpc.block(BlockNumberOrTag::Latest).await?);
        Ok(Tip {
            final_block: last.number,
            final_time: last.timestamp,
            latest_block: latest.number,
            latest_time: latest.timestamp,
        })
    }

    async fn transaction(&self, hash: &str) -> Result<Lookup, BoxError> {
        let Ok(hash) = hash.trim().to_ascii_lowercase().parse::<B256>() else { return Ok(Lookup::Missing) };
        let Some(receipt) = self.rpc.receipt(hash).await? else { return Ok(Lookup::Missing) };
        // First, so that the block which is then read cannot be one that was undone meanwhile.
        let is_final = self.is_final(receipt.block_number).await;
        let block = self.rpc.block(receipt.block_number).await?;
        if receipt.transaction_hash != hash || receipt.block_hash != block.hash {
            return Err(Error::Inconsistent(hash).into());
        }
        if receipt.status.is_some_and(|status| status.is_zero()) {
            return Ok(Lookup::Failed { is_final });
        }
        let transfers = receipt::transfers(&receipt.logs);
        Ok(Lookup::Succeeded(Transaction { block: block.number, time: block.timestamp, is_final, transfers }))
    }

    async fn token(&self, asset: &str) -> Result<Token, BoxError> {
        let decimals = self.rpc.call(address(asset)?, decimalsCall {}, BlockId::latest()).await?;
        let symbol = self.rpc.call(address(asset)?, symbolCall {}, BlockId::latest()).await.ok();
        let is_plain = |text: &String| {
            (1..=LONGEST_SYMBOL).contains(&text.len())
                && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'.')
        };
        Ok(Token { decimals, symbol: symbol.filter(is_plain) })
    }

    fn spends(&self, _: &str, transfer: &Transfer, authorization: &Authorization) -> Option<bool> {
        let signed: B256 = authorization.payload()["authorization"]["nonce"].as_str()?.parse().ok()?;
        let is_payer = address(transfer.sender.as_deref()?).ok() == address(authorization.payer()?).ok();
        Some(is_payer && transfer.nonce == Some(signed.to_string()))
    }

    async fn plan(
        &self,
        _: &Account,
        times: &RangeInclusive<u64>,
        tip: &Tip,
    ) -> Result<(Cursor, u64), BoxError> {
        let mut cursor = Cursor { block: tip.final_block, time: tip.final_time, ..Cursor::default() };
        if *times.end() < tip.final_time {
            cursor.block =
                self.block_at(*times.end(), tip).await.saturating_add(CLOSE_BLOCKS).min(cursor.block);
            cursor.time = self.rpc.block(cursor.block).await?.timestamp;
        }
        // The first block has no transactions, and no balance before it.
        Ok((cursor, self.block_at(*times.start(), tip).await.max(1)))
    }

    async fn list(&self, listing: &Listing<'_>) -> Result<Stretch, BoxError> {
        Ok(listing::stretch(&self.rpc, &mut *self.ranges.lock().await, listing).await?)
    }
}

fn address(text: &str) -> Result<Address, Error> {
    text.trim().to_ascii_lowercase().parse().map_err(|_| Error::NoAddress(text.to_owned()))
}

/// In lower case, since a checksum costs a hash.
fn spelled(address: Address) -> String {
    format!("{address:#x}")
}
