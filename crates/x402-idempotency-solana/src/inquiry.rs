//! What one node proves about one authorization.

use std::time::UNIX_EPOCH;

use x402_idempotency::{Authorization, Resolution, solana::Message};

use crate::{
    blockhash::{Age, Lifetime, Search},
    error::Error,
    history::{Walk, Walked, is_id_of, listing_accounts},
    rpc::{Commitment, Entry, Rpc, Status, base58},
    terms,
};

/// How many seconds before the purchase the quick look goes back. It only looks for a payment, so a wrong
/// clock costs time and no money.
const LOOK_BACK: i64 = 5 * 60;

/// How far the searches for one message have got on one node.
#[derive(Default)]
pub(crate) struct Progress {
    /// The transaction, once found. Its status is read again each time.
    id: Option<String>,
    quick_look: Walk,
    /// Whether the quick look is done, and the search for the blockhash is under way.
    is_finding_blockhash: bool,
    blockhash: Search,
    /// One for each of the message's `listing_accounts`.
    final_walks: [Walk; 4],
    /// Whether the last call stopped part of the way, having got somewhere.
    pub has_more: bool,
}

impl Progress {
    /// It grows with each page and block that is read.
    pub fn work(&self) -> u64 {
        let final_pages: u64 = self.final_walks.iter().map(|walk| walk.pages).sum();
        self.quick_look.pages + self.blockhash.blocks + final_pages
    }
}

pub(crate) struct Inquiry<'a> {
    pub rpc: Rpc<'a>,
    /// What a transaction must reach to count as settled.
    pub commitment: Commitment,
    pub authorization: &'a Authorization,
    pub message: &'a Message,
}

impl Inquiry<'_> {
    /// `None` if a search has paused, and another call would get further.
    pub async fn run(&self, progress: &mut Progress) -> Result<Option<Resolution>, Error> {
        let named = self.authorization.transaction().filter(|id| is_id_of(id, self.message));
        // A node that cannot look an id up may still list it.
        if let Some(id) = progress.id.as_deref().or(named)
            && let Ok(Some(status)) = self.rpc.status(id).await
        {
            return self.judge(id, &status).await.map(Some);
        }
        if let Some(lifetime) = progress.blockhash.lifetime {
            return self.search_lifetime(progress, lifetime).await;
        }
        if !std::mem::take(&mut progress.is_finding_blockhash) {
            match self.look_quickly(&mut progress.quick_look).await? {
                Walked::Found(entry) => return self.found(progress, entry).await,
                Walked::Paused => return Ok(None),
                Walked::Reached | Walked::RanOut => {}
            }
        }
        if self.message.is_durable {
            return Ok(Some(Resolution::Open));
        }
        match progress.blockhash.go_on(self.rpc, &base58(&self.message.blockhash), self.pinned_at()).await? {
            Age::Expired(lifetime) => self.search_lifetime(progress, lifetime).await,
            Age::Unproven => Ok(Some(Resolution::Open)),
            Age::Paused => {
                progress.is_finding_blockhash = true;
                Ok(None)
            }
        }
    }

    /// Looks among the confirmed transactions since the purchase.
    async fn look_quickly(&self, walk: &mut Walk) -> Result<Walked, Error> {
        let account = listing_accounts(self.message).first().copied().unwrap_or(self.message.fee_payer);
        let since = self.pinned_at().map(|time| time.saturating_sub(LOOK_BACK));
        let is_older = |entry: &Entry| entry.block_time.zip(since).is_some_and(|(time, since)| time < since);
        let walked = walk.go_on(self.rpc, self.message, &account, None, is_older).await?;
        if !matches!(walked, Walked::Paused) {
            walk.rewind();
        }
        Ok(walked)
    }

    /// Looks through every final slot that could hold the transaction.
    ///
    /// Only an entry from before the blockhash shows that a listing is whole. `getFirstAvailableBlock` does
    /// not, since another node may answer it. If the buyer has no such entry, the seller or the fee payer may.
    async fn search_lifetime(
        &self,
        progress: &mut Progress,
        Lifetime { made_in, expired_by }: Lifetime,
    ) -> Result<Option<Resolution>, Error> {
        for (account, walk) in listing_accounts(self.message).iter().zip(&mut progress.final_walks) {
            let is_older = |entry: &Entry| entry.status.slot <= made_in;
            match walk.go_on(self.rpc, self.message, account, Some(expired_by), is_older).await? {
                Walked::Found(entry) => return self.found(progress, entry).await,
                Walked::Reached => return Ok(Some(Resolution::Never)),
                Walked::Paused => return Ok(None),
                Walked::RanOut => {}
            }
        }
        Err(Error::ShortHistory(made_in))
    }

    async fn found(&self, progress: &mut Progress, entry: Entry) -> Result<Option<Resolution>, Error> {
        self.judge(progress.id.insert(entry.signature), &entry.status).await.map(Some)
    }

    async fn judge(&self, id: &str, status: &Status) -> Result<Resolution, Error> {
        let has_reached = |commitment| status.confirmation_status >= Some(commitment);
        if !status.err.is_null() {
            // The chain runs a message once, even if it fails. Until that is final, another fork may do better.
            let is_spent = has_reached(Commitment::Finalized) && !self.message.is_durable;
            return Ok(if is_spent { Resolution::Never } else { Resolution::Open });
        }
        if !has_reached(self.commitment) {
            return Ok(Resolution::Open);
        }
        if terms::are_in_message(self.authorization, self.message) {
            return Ok(Resolution::settled(id));
        }
        match self.rpc.balances(id).await? {
            Some(balances) if terms::are_in_balances(self.authorization, &balances) => {
                Ok(Resolution::settled(id))
            }
            Some(_) => Err(Error::OtherTerms(id.to_owned())),
            None => Ok(Resolution::Open),
        }
    }

    fn pinned_at(&self) -> Option<i64> {
        self.authorization.pinned_at()?.duration_since(UNIX_EPOCH).ok()?.as_secs().try_into().ok()
    }
}
