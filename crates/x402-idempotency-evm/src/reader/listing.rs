//! Lists an account's transfers from new blocks to old ones.
//!
//! A node that lags or is pruned lists nothing, with no error. So a stretch is whole only if the balance before it,
//! with what came in and went out, makes the balance after it.

use std::collections::HashSet;

use alloy_primitives::{Address, U256};
use alloy_rpc_types_eth::Filter;
use alloy_sol_types::{SolCall, SolEvent, sol};
use x402_idempotency_rpc::Error::Failed;
use x402_idempotency_rpc::reading::{Credit, Cursor, Listing, Stretch};

use super::{address, spelled};
use crate::error::Error;
use crate::rail::Transfer;
use crate::rpc::{Log, Rpc};
use crate::search::Widths;

const FIRST_WIDTH: u64 = 500;
/// The most that common providers allow.
const WIDEST: u64 = 10_000;
/// A range is sized to hold about this many logs, and a stretch ends once it has as many.
const LOGS: usize = 5000;
/// A stretch also ends after this many ranges or [`WIDEST`] blocks, so that little is lost if the run is stopped.
const RANGES: usize = 20;

sol! {
    function balanceOf(address owner) view returns (uint256);
}

/// How many blocks to ask one node for at a time.
pub(super) struct Ranges {
    allowed: Widths,
    /// What keeps an answer short, going by the last.
    fitting: u64,
}

impl Default for Ranges {
    fn default() -> Self {
        Self { allowed: Widths::default(), fitting: FIRST_WIDTH }
    }
}

struct Holding<'a> {
    rpc: &'a Rpc,
    token: Address,
    owner: Address,
}

pub(super) async fn stretch(rpc: &Rpc, ranges: &mut Ranges, listing: &Listing<'_>) -> Result<Stretch, Error> {
    let Listing { account, cursor, oldest_block, .. } = *listing;
    let holding = Holding { rpc, token: address(&account.asset)?, owner: address(&account.recipient)? };
    let (mut stretch, mut sent, mut last, mut read) = (Stretch::default(), U256::ZERO, cursor.block, 0);
    let oldest = oldest_block.max(1);
    while last >= oldest && read < RANGES && stretch.credits.len() < LOGS && cursor.block - last < WIDEST {
        let width = ranges.allowed.next().min(ranges.fitting).min(last - oldest + 1);
        match holding.moves(last - (width - 1), last).await {
            Ok((credits, debits)) => {
                ranges.allowed.accept(width);
                let logs = credits.len().max(debits.len()).max(1) as u64;
                ranges.fitting = (width * LOGS as u64 / logs).clamp(1, (ranges.fitting * 4).min(WIDEST));
                sent = debits.iter().fold(sent, |sum, debit| sum.wrapping_add(debit.amount));
                stretch.credits.extend(credits);
                (last, read) = (last - width, read + 1);
            }
            // Providers word their caps in too many ways to tell one from any other refusal.
            Err(error) if width > 1 && (is_refusal(&error) || error.is_timeout()) => {
                ranges.allowed.refuse(width)
            }
            Err(error) if is_refusal(&error) => {
                *ranges = Ranges::default();
                if read == 0 {
                    stretch.doubt = Some(format!("the node does not list these blocks: {error}"));
                    last = holding.listed_before(last, oldest).await?;
                }
                break;
            }
            Err(error) => return Err(error),
        }
    }

    let closing = match cursor.balance {
        Some(balance) => Some(balance),
        None => holding.balance(cursor.block).await?,
    };
    let (opening, time) = (holding.balance(last).await?, rpc.block(last).await);
    let time = match time {
        Err(error) if is_refusal(&error) && last < oldest => 0,
        block => block?.timestamp,
    };
    stretch.next = Some(Cursor { block: last, time, balance: opening, after: None });
    let received = stretch.credits.iter().fold(U256::ZERO, |sum, credit| sum.wrapping_add(credit.amount));
    stretch.doubt = stretch.doubt.or(match (opening, closing) {
        (Some(opening), Some(closing)) if opening.wrapping_add(received) == closing.wrapping_add(sent) => {
            None
        }
        (Some(_), Some(_)) => {
            Some("the transfers that the node lists do not add up to the balance".to_owned())
        }
        _ => Some(
            "the node has no balance from then, so its list may lack transfers. Use an archive node"
                .to_owned(),
        ),
    });
    Ok(stretch)
}

impl Holding<'_> {
    /// What came in and what went out, from block `first` to block `last`.
    async fn moves(&self, first: u64, last: u64) -> Result<(Vec<Credit>, Vec<Credit>), Error> {
        let filter = Filter::new().address(self.token).event_signature(Transfer::SIGNATURE_HASH);
        let (filter, owner) = (filter.from_block(first).to_block(last), self.owner.into_word());
        let read = |logs: Vec<Log>, party: fn(&Transfer) -> Address| {
            let mut seen = HashSet::new();
            let logs = logs.iter().filter(|log| {
                log.address == self.token
                    && log.block_number.is_none_or(|block| (first..=last).contains(&block.to()))
                    && log.log_index.is_none_or(|index| seen.insert((log.transaction_hash, index)))
            });
            logs.filter_map(|log| {
                let transfer = log.event().filter(|transfer| party(transfer) == self.owner)?;
                let sender = (!transfer.from.is_zero()).then(|| spelled(transfer.from));
                Some(Credit { transaction: log.transaction_hash.to_string(), sender, amount: transfer.value })
            })
            .collect()
        };
        let credits = read(self.rpc.logs(&filter.clone().topic2(owner)).await?, |transfer| transfer.to);
        Ok((credits, read(self.rpc.logs(&filter.topic1(owner)).await?, |transfer| transfer.from)))
    }

    /// Steps back from a block that the node refuses, further each time, to one that it lists or past `oldest`.
    async fn listed_before(&self, refused: u64, oldest: u64) -> Result<u64, Error> {
        let mut step = 1_u64;
        while let Some(block) = refused.checked_sub(step).filter(|block| *block >= oldest) {
            match self.moves(block, block).await {
                Err(error) if is_refusal(&error) => step = step.saturating_mul(4),
                answer => return answer.map(|_| block),
            }
        }
        Ok(oldest - 1)
    }

    /// The balance at the end of a block, unless the node has dropped that state.
    async fn balance(&self, block: u64) -> Result<Option<U256>, Error> {
        match self.rpc.output(self.token, balanceOfCall { owner: self.owner }, block.into()).await {
            // The token did not exist yet.
            Ok(output) if output.is_empty() => Ok(Some(U256::ZERO)),
            Ok(output) => Ok(balanceOfCall::abi_decode_returns(&output).ok()),
            Err(error) if is_refusal(&error) => Ok(None),
            Err(error) => Err(error),
        }
    }
}

fn is_refusal(error: &Error) -> bool {
    matches!(error, Error::Call(Failed(..)))
}
