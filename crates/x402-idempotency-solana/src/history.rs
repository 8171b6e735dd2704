//! Looks for a message in an account's history.

use aws_lc_rs::signature::{ED25519, UnparsedPublicKey};
use x402_idempotency::solana::{Address, Message};

use crate::{
    error::Error,
    rpc::{Entry, Rpc, from_base58},
};

/// How many pages of one account one call reads.
const MAX_PAGES: usize = 20;
/// Checking this many signatures takes a few milliseconds, and then other tasks get a turn.
const BATCH: usize = 50;

/// One walk down an account's history. It keeps its place after each page, so it can be dropped at any time.
#[derive(Default)]
pub(crate) struct Walk {
    /// The oldest entry so far.
    last: Option<Entry>,
    /// How many pages it has read.
    pub pages: u64,
}

pub(crate) enum Walked {
    Found(Entry),
    /// It came to an entry that is old enough, with no gap on the way.
    Reached,
    /// The node lists no more. A pruned node says that too, so it proves nothing.
    RanOut,
    Paused,
}

impl Walk {
    /// See [`Rpc::history`] for `final_at`.
    pub async fn go_on(
        &mut self,
        rpc: Rpc<'_>,
        message: &Message,
        account: &Address,
        final_at: Option<u64>,
        is_old_enough: impl Fn(&Entry) -> bool,
    ) -> Result<Walked, Error> {
        for _ in 0..MAX_PAGES {
            let before = self.last.as_ref().map(|entry| (entry.signature.as_str(), entry.status.slot));
            let mut page = page_before(rpc, account, before, final_at).await?;
            for batch in page.chunks(BATCH) {
                if let Some(entry) = batch.iter().find(|entry| is_id_of(&entry.signature, message)) {
                    return Ok(Walked::Found(entry.clone()));
                }
                if batch.iter().any(&is_old_enough) {
                    return Ok(Walked::Reached);
                }
                tokio::task::yield_now().await;
            }
            // A short page is not the end, since providers cap its length.
            let Some(last) = page.pop() else { return Ok(Walked::RanOut) };
            (self.last, self.pages) = (Some(last), self.pages + 1);
        }
        Ok(Walked::Paused)
    }

    /// Starts again from the newest entry.
    pub fn rewind(&mut self) {
        self.last = None;
    }
}

/// The page that follows the entry with this id and slot. One that is out of order is an error.
pub(crate) async fn page_before(
    rpc: Rpc<'_>,
    account: &Address,
    before: Option<(&str, u64)>,
    final_at: Option<u64>,
) -> Result<Vec<Entry>, Error> {
    let (id, slot) = before.unzip();
    let page = rpc.history(account, id, final_at).await?;
    let is_in_order =
        slot.into_iter().chain(page.iter().map(|it| it.status.slot)).is_sorted_by(|a, b| a >= b);
    let is_new_id =
        |entry: &Entry| Some(entry.signature.as_str()) != id && from_base58::<64>(&entry.signature).is_some();
    (is_in_order && page.iter().all(is_new_id))
        .then_some(page)
        .ok_or(Error::Inconsistent("getSignaturesForAddress"))
}

/// A transaction's id is its fee payer's signature of the message, so nothing more need be fetched.
pub(crate) fn is_id_of(id: &str, message: &Message) -> bool {
    let fee_payer = UnparsedPublicKey::new(&ED25519, message.fee_payer);
    from_base58::<64>(id).is_some_and(|signature| fee_payer.verify(&message.bytes, &signature).is_ok())
}

/// Accounts whose history must list the message if it landed, the quietest first.
pub(crate) fn listing_accounts(message: &Message) -> Vec<Address> {
    let (source, destination) = message.transfer.map_or((None, None), |it| (it.source, it.destination));
    let signer = message.signers.first().copied();
    [source, signer, destination, Some(message.fee_payer)].into_iter().flatten().collect()
}
