//! What a chain's crate reads for `x402-idempotency-reconcile`: transactions, tokens and the credits of an account.
//!
//! Times are Unix seconds by the chain's clock. On Solana, a block's number is its slot.

use std::ops::RangeInclusive;

pub use ruint::aliases::U256;
use serde::{Deserialize, Serialize};
use x402_idempotency::{Authorization, BoxError, async_trait};

/// One node of one network. An error is always a tolerable answer: it becomes "could not be checked".
#[async_trait]
pub trait Reader: Send + Sync {
    /// The network, in CAIP-2 form.
    fn network(&self) -> &str;

    /// How far the node has come.
    async fn tip(&self) -> Result<Tip, BoxError>;

    /// Looks a transaction up. A text that is no hash on this network is [`Lookup::Missing`].
    async fn transaction(&self, hash: &str) -> Result<Lookup, BoxError>;

    /// Asks a token about itself.
    async fn token(&self, asset: &str) -> Result<Token, BoxError>;

    /// Whether `transfer` of the transaction `hash` spent `authorization`, or `None` if that does not show.
    fn spends(&self, hash: &str, transfer: &Transfer, authorization: &Authorization) -> Option<bool>;

    /// Where the listing of `times` starts, and the oldest block that it needs. It goes from new blocks to old ones.
    async fn plan(
        &self,
        account: &Account,
        times: &RangeInclusive<u64>,
        tip: &Tip,
    ) -> Result<(Cursor, u64), BoxError>;

    /// Lists the next stretch of final blocks. One that lacks a credit and has no doubt can hide a payment.
    async fn list(&self, listing: &Listing<'_>) -> Result<Stretch, BoxError>;
}

/// The newest blocks of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tip {
    /// The number of its newest final block.
    pub final_block: u64,
    /// That block's time.
    pub final_time: u64,
    /// The number of its newest block, final or not.
    pub latest_block: u64,
    /// That block's time.
    pub latest_time: u64,
}

/// What a node says of a transaction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Lookup {
    /// It has none with this hash in a block. A node that lags or is pruned says that too.
    Missing,
    /// It is in a block and failed, so it moved no token.
    Failed {
        /// Whether that block is final.
        is_final: bool,
    },
    /// It is in a block, and took effect.
    Succeeded(Transaction),
}

/// A transaction that took effect.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transaction {
    /// Its block's number, or its slot.
    pub block: u64,
    /// Its block's time, in Unix seconds.
    pub time: u64,
    /// Whether its block is final. If not, it is mined on an EVM chain, or confirmed on Solana.
    pub is_final: bool,
    /// Its transfers of any token.
    pub transfers: Vec<Transfer>,
}

/// Tokens that went from one owner to another. On Solana it is the net of all that went between the two.
///
/// Compare its addresses in their [`search_form`](x402_idempotency::ledger::search_form).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transfer {
    /// The token.
    pub asset: String,
    /// Whose tokens they were. It is `None` for new tokens, and on Solana where several owners paid several others.
    pub sender: Option<String>,
    /// Whose they are now.
    pub recipient: String,
    /// In the token's smallest unit.
    pub amount: U256,
    /// Whether it was made as x402 pays: by EIP-3009, by x402's Permit2 proxy, or on Solana at another's expense.
    pub is_authorized: bool,
    /// The nonce that it spent, under EIP-3009.
    pub nonce: Option<String>,
}

/// What a token says of itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Token {
    /// How many digits of an amount are after the point.
    pub decimals: u8,
    /// Up to 12 ASCII letters, digits and dots, which the token's maker chose. It is not read on Solana.
    pub symbol: Option<String>,
}

/// What one recipient holds of one token.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Account {
    /// The token.
    pub asset: String,
    /// Its owner.
    pub recipient: String,
}

/// A request for one stretch.
#[derive(Clone, Copy)]
pub struct Listing<'a> {
    /// Whose credits to list.
    pub account: &'a Account,
    /// Where the stretch starts.
    pub cursor: &'a Cursor,
    /// It must not go below this block.
    pub oldest_block: u64,
    /// It need not list what is outside these times.
    pub times: &'a RangeInclusive<u64>,
    /// The amounts that the ledger has for a transaction. A chain whose lists show no amounts can check their sum
    /// against the balance, and spare a call for each.
    pub booked: &'a (dyn Fn(&str) -> Vec<U256> + Sync),
}

/// A place in a listing: the newest block that is still to be read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct Cursor {
    /// Its number.
    pub block: u64,
    /// Its time.
    pub time: u64,
    /// The account's balance at its end, if that is known.
    pub balance: Option<U256>,
    /// On Solana, the oldest transaction so far.
    pub after: Option<String>,
}

/// The credits of an account in some blocks.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct Stretch {
    /// What came in.
    pub credits: Vec<Credit>,
    /// Why there may be more, unless the balance shows that there is not.
    pub doubt: Option<String>,
    /// Where the next stretch starts, or `None` if the node has nothing older.
    pub next: Option<Cursor>,
    /// Whether some of it was passed over for being outside the times that were asked for.
    pub is_partial: bool,
}

/// A transfer to an account, as a listing shows it.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Credit {
    /// The transaction's hash.
    pub transaction: String,
    /// Who sent it, if the listing shows that.
    pub sender: Option<String>,
    /// In the token's smallest unit.
    pub amount: U256,
}
