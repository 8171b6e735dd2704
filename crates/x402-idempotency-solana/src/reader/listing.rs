//! Lists a token account's credits from new slots to old ones.
//!
//! A history shows no amounts, and a pruned node cuts it short with no error. So the balance is followed back: each
//! transaction must end with what the next one began with. A long run of sales is checked by its sum, in one call.

use serde_json::json;
use x402_idempotency::solana::Address;
use x402_idempotency_rpc::reading::{Credit, Cursor, Listing, Stretch, U256};

use super::{SolanaReader, seconds, transaction::Fetched};
use crate::{
    error::Error,
    history::page_before,
    rpc::{Entry, Rpc, base58},
};

/// A run of up to this many sales is read one by one.
const SHORT_RUN: usize = 16;
/// No slot has as many transactions, so the node's pages go round in a circle.
const MOST_IN_A_SLOT: usize = 50_000;

const NO_SUM: &str = "the transactions that the node lists do not add up to the balance";
const LOST: &str = "the node lists a transaction that it cannot show";
const SHORT: &str = "the node's history does not reach back this far. Use an archive node";

pub(super) async fn stretch(reader: &SolanaReader, listing: &Listing<'_>) -> Result<Stretch, Error> {
    let (rpc, address) = (reader.rpc(), reader.token_account(listing.account).await?);
    let (entries, older) = whole_slots(rpc, &address, listing).await?;
    let mut trail = Trail {
        rpc,
        listing,
        address: base58(&address),
        balance: listing.cursor.balance,
        stretch: Stretch::default(),
    };

    // Of those that are too new, the oldest is read for the balance.
    let is_too_new =
        |entry: &&Entry| seconds(entry.block_time).is_some_and(|time| time > *listing.times.end());
    let skipped = entries.iter().take_while(is_too_new).count().saturating_sub(1);
    if skipped > 0 {
        (trail.balance, trail.stretch.is_partial) = (None, true);
    }
    let succeeded = entries[skipped..].iter().filter(|entry| entry.status.err.is_null());
    let booked: Vec<_> =
        succeeded.map(|entry| (&*entry.signature, (listing.booked)(&entry.signature))).collect();
    for run in booked.chunk_by(|a, b| !a.1.is_empty() && !b.1.is_empty()) {
        trail.follow(run).await?;
    }

    match older {
        Some(older) => {
            let time = seconds(older.block_time).unwrap_or(listing.cursor.time);
            trail.end_at(&older).await?;
            let after = entries.last().map(|entry| entry.signature.clone()).or(listing.cursor.after.clone());
            let block = older.status.slot.max(listing.oldest_block.saturating_sub(1));
            trail.stretch.next = Some(Cursor { block, time, balance: trail.balance, after });
        }
        // What the node does have stands by itself, and the next stretch is the one that may be missing.
        None if !entries.is_empty() => {
            let last = &entries[entries.len() - 1];
            let time = seconds(last.block_time).unwrap_or(listing.cursor.time);
            let (block, after) = (last.status.slot.saturating_sub(1), Some(last.signature.clone()));
            trail.stretch.next = Some(Cursor { block, time, balance: trail.balance, after });
        }
        None => {
            let first: u64 = rpc.call("getFirstAvailableBlock", json!([])).await?;
            let reaches_back = first == 0 || reader.time(first).await? <= *listing.times.start();
            if !reaches_back || trail.balance.is_none_or(|balance| !balance.is_zero()) {
                trail.doubt(SHORT);
            }
        }
    }
    Ok(trail.stretch)
}

/// About a page of entries, which ends with a slot, and the entry after them if the node has one.
async fn whole_slots(
    rpc: Rpc<'_>,
    address: &Address,
    Listing { cursor, oldest_block, times, .. }: &Listing<'_>,
) -> Result<(Vec<Entry>, Option<Entry>), Error> {
    let (mut entries, mut before) = (Vec::<Entry>::new(), cursor.after.clone().map(|id| (id, u64::MAX)));
    for _ in 0..MOST_IN_A_SLOT {
        let after = before.as_ref().map(|(id, slot)| (id.as_str(), *slot));
        let page = page_before(rpc, address, after, Some(cursor.block)).await?;
        let Some(last) = page.last() else { return Ok((entries, None)) };
        let last_slot = last.status.slot;
        before = Some((last.signature.clone(), last_slot));
        entries.extend(page.into_iter().filter(|entry| entry.status.slot <= cursor.block));

        let is_too_old = |entry: &Entry| {
            entry.status.slot < *oldest_block
                || seconds(entry.block_time).is_some_and(|it| it < *times.start())
        };
        // The last slot may go on in the next page.
        let last_begins =
            entries.iter().position(|entry| entry.status.slot == last_slot).filter(|at| *at > 0);
        if let Some(end) = entries.iter().position(is_too_old).or(last_begins) {
            let older = entries.drain(end..).next();
            return Ok((entries, older));
        }
        if entries.len() > MOST_IN_A_SLOT {
            break;
        }
    }
    Err(Error::Inconsistent("getSignaturesForAddress"))
}

/// The balance of a token account, on its way back through a stretch.
struct Trail<'a> {
    rpc: Rpc<'a>,
    listing: &'a Listing<'a>,
    address: String,
    /// Before the oldest transaction so far.
    balance: Option<U256>,
    stretch: Stretch,
}

impl Trail<'_> {
    /// Goes through transactions, each with the amounts of its sales. A run whose sum is wrong is halved.
    async fn follow(&mut self, run: &[(&str, Vec<U256>)]) -> Result<(), Error> {
        let mut runs = vec![run];
        while let Some(run) = runs.pop() {
            if run.len() <= SHORT_RUN {
                for (id, _) in run {
                    self.read(id).await?;
                }
            } else if !self.adds_up(run).await? {
                let (newer, older) = run.split_at(run.len() / 2);
                runs.extend([older, newer]);
            }
        }
        Ok(())
    }

    async fn adds_up(&mut self, run: &[(&str, Vec<U256>)]) -> Result<bool, Error> {
        let (Some(closing), Some((oldest, _))) = (self.balance, run.last()) else { return Ok(false) };
        let Some((opening, _)) = self.held_in(oldest).await? else { return Ok(false) };
        let amounts = run.iter().flat_map(|(id, amounts)| amounts.iter().map(move |amount| (*id, *amount)));
        if amounts.clone().try_fold(opening, |sum, (_, amount)| sum.checked_add(amount)) != Some(closing) {
            return Ok(false);
        }
        let credits = amounts.map(|(id, amount)| Credit { transaction: id.to_owned(), sender: None, amount });
        self.stretch.credits.extend(credits);
        self.balance = Some(opening);
        Ok(true)
    }

    async fn read(&mut self, id: &str) -> Result<(), Error> {
        let Some(fetched) = Fetched::ask(self.rpc, id).await? else {
            self.balance = None;
            self.doubt(LOST);
            return Ok(());
        };
        let account = self.listing.account;
        if let Some((before, after)) = fetched.held(account, &self.address)? {
            self.expect(after);
            self.balance = Some(before);
        }
        let transfers = fetched.transfers()?.into_iter();
        let credits = transfers.filter(|it| it.asset == account.asset && it.recipient == account.recipient);
        self.stretch.credits.extend(credits.map(|it| Credit {
            transaction: id.to_owned(),
            sender: it.sender,
            amount: it.amount,
        }));
        Ok(())
    }

    /// Shows whether anything is missing between the stretch and the entry before it.
    async fn end_at(&mut self, older: &Entry) -> Result<(), Error> {
        if let Some((_, after)) = self.held_in(&older.signature).await? {
            self.expect(after);
            self.balance = Some(after);
        }
        Ok(())
    }

    async fn held_in(&mut self, id: &str) -> Result<Option<(U256, U256)>, Error> {
        let fetched = Fetched::ask(self.rpc, id).await?;
        if fetched.is_none() {
            self.doubt(LOST);
        }
        fetched.map_or(Ok(None), |fetched| fetched.held(self.listing.account, &self.address))
    }

    fn expect(&mut self, balance: U256) {
        if self.balance.is_some_and(|known| known != balance) {
            self.doubt(NO_SUM);
        }
    }

    fn doubt(&mut self, reason: &str) {
        self.stretch.doubt.get_or_insert_with(|| reason.to_owned());
    }
}
