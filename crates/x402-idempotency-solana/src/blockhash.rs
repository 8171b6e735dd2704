//! Proves that a blockhash has expired.
//!
//! A node calls a hash invalid both when it is too old and when it is too new, so that alone proves nothing.
//! This finds the hash's own block. Clocks only say where to look for it.

use std::time::Duration;

use tokio::time::Instant;

use crate::{
    error::Error,
    rpc::{Commitment, Rpc},
};

/// How many slots are listed at once.
const STRETCH: u64 = 32;
/// The stretches that a live blockhash is usually in, which are searched first.
const LIKELY_STRETCHES: u64 = 8;
/// About ten minutes each way.
const STRETCHES: u64 = LIKELY_STRETCHES + 2 * 48;
/// How many stretches one call searches.
const MAX_STRETCHES: usize = 12;
/// A search that found nothing starts again after this long. The node may have left blocks out.
const SEARCH_AGAIN_AFTER: Duration = Duration::from_secs(10 * 60);

/// The transaction can only be in a slot after `made_in`, up to `expired_by`, which is final.
#[derive(Clone, Copy)]
pub(crate) struct Lifetime {
    pub made_in: u64,
    pub expired_by: u64,
}

pub(crate) enum Age {
    Expired(Lifetime),
    /// It is valid, or the node has not come far enough to say.
    Unproven,
    Paused,
}

/// The search for one blockhash. It keeps its place after each block, so it can be dropped at any time.
#[derive(Default)]
pub(crate) struct Search {
    /// A slot that should be soon after the hash's own.
    near: Option<u64>,
    stretches: u64,
    /// What is left of the stretch in hand.
    slots: Vec<u64>,
    made_in: Option<u64>,
    given_up_at: Option<Instant>,
    pub lifetime: Option<Lifetime>,
    /// How many blocks it has read.
    pub blocks: u64,
}

impl Search {
    /// `signed_by` is a Unix time soon after the hash was made, if one is known.
    pub async fn go_on(&mut self, rpc: Rpc<'_>, hash: &str, signed_by: Option<i64>) -> Result<Age, Error> {
        let mut final_slot = 0;
        for commitment in [Commitment::Confirmed, Commitment::Finalized] {
            let validity = rpc.is_blockhash_valid(hash, commitment).await?;
            final_slot = validity.context.slot;
            if validity.value {
                *self = Self { near: Some(final_slot), blocks: self.blocks, ..Self::default() };
                return Ok(Age::Unproven);
            }
        }
        if self.given_up_at.is_some_and(|time| time.elapsed() < SEARCH_AGAIN_AFTER) {
            return Err(Error::UnknownBlockhash);
        }
        if self.near.is_none() {
            self.near = slot_at(rpc, signed_by, final_slot).await?;
        }
        let Some(near) = self.near.filter(|near| *near <= final_slot) else { return Ok(Age::Unproven) };
        for _ in 0..MAX_STRETCHES {
            self.read_stretch(rpc, hash).await?;
            match self.made_in {
                // The block may have come from a node that is ahead of the one that called its hash invalid.
                Some(made_in) if made_in > final_slot => return Ok(Age::Unproven),
                Some(made_in) => {
                    let lifetime = Lifetime { made_in, expired_by: final_slot };
                    return Ok(Age::Expired(*self.lifetime.insert(lifetime)));
                }
                None if self.stretches == STRETCHES => {
                    (self.stretches, self.given_up_at) = (0, Some(Instant::now()));
                    return Err(Error::UnknownBlockhash);
                }
                None => {}
            }
            if let Some(last) = end_of_stretch(near, self.stretches) {
                self.slots = rpc.blocks(last.saturating_sub(STRETCH - 1), last).await?;
            }
            self.stretches += 1;
        }
        Ok(Age::Paused)
    }

    async fn read_stretch(&mut self, rpc: Rpc<'_>, hash: &str) -> Result<(), Error> {
        while let (Some(&slot), None) = (self.slots.last(), self.made_in) {
            let block = rpc.block(slot).await?;
            // A block names its parent's hash too, so every other one is enough.
            let shown = [(slot, block.blockhash), (block.parent_slot, block.previous_blockhash)];
            self.made_in = shown.into_iter().find(|(_, known)| known == hash).map(|(slot, _)| slot);
            self.slots.retain(|left| *left < slot && *left != block.parent_slot);
            self.blocks += 1;
        }
        Ok(())
    }
}

/// Back through the likely stretches, and then forward and back in turn.
fn end_of_stretch(near: u64, index: u64) -> Option<u64> {
    match index.checked_sub(LIKELY_STRETCHES) {
        None => near.checked_sub(index * STRETCH),
        Some(turn) if turn % 2 == 0 => near.checked_add((1 + turn / 2) * STRETCH),
        Some(turn) => near.checked_sub((LIKELY_STRETCHES + turn / 2) * STRETCH),
    }
}

/// A slot from just after `time`, or `None` if the node has not come that far.
async fn slot_at(rpc: Rpc<'_>, time: Option<i64>, final_slot: u64) -> Result<Option<u64>, Error> {
    let Some(time) = time else { return Ok(Some(final_slot)) };
    let (mut slot, mut earlier) = (final_slot, None::<(u64, i64)>);
    // Slots are not all of one length, so each guess goes by their pace between the last two blocks that were read.
    for _ in 0..12 {
        let Some(block_time) = rpc.block(slot).await?.block_time else { break };
        let early = time.saturating_add(3).saturating_sub(block_time);
        if early > 0 && slot == final_slot {
            return Ok(None);
        } else if (-2..=1).contains(&early) {
            break;
        }
        let step = match earlier.replace((slot, block_time)) {
            Some((other, its_time)) if its_time != block_time => {
                let slots = i64::try_from(other.abs_diff(slot)).unwrap_or(i64::MAX);
                early.saturating_mul(slots) / its_time.saturating_sub(block_time).saturating_abs()
            }
            // Slots are shorter than half a second, so this falls short, and stays within what the node must have.
            _ => early.saturating_mul(2),
        };
        let guess = slot.saturating_add_signed(step).min(final_slot);
        let produced = rpc.blocks(guess, guess.saturating_add(8 * STRETCH).min(final_slot)).await?;
        slot = *produced.first().ok_or(Error::UnknownBlockhash)?;
    }
    Ok(Some(slot))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stretches_cover_the_slots_around_with_no_gap() {
        let mut ends: Vec<_> = (0..STRETCHES).map(|index| end_of_stretch(10_000, index).unwrap()).collect();
        ends.sort_unstable();
        assert!(ends.windows(2).all(|pair| pair[1] - pair[0] == STRETCH));
        assert_eq!((ends[0], ends[ends.len() - 1]), (8_240, 11_536));
    }
}
