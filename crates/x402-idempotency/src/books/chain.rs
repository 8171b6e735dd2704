use std::time::SystemTime;

use async_trait::async_trait;
use auto_impl::auto_impl;

use super::amount::Amount;
use crate::base::BoxError;

/// What the books ask of a chain's node. `x402-idempotency-seller` has one for EVM chains and Solana.
///
/// An error is always a tolerable answer. A transfer that did not happen can take a buyer off the list of refunds,
/// and wrong decimals put a wrong amount in a payout file. Networks have their CAIP-2 names.
#[async_trait]
#[auto_impl(Arc, Box)]
pub trait ChainReader: Send + Sync + 'static {
    /// The networks that it has a node for.
    async fn networks(&self) -> Result<Vec<String>, BoxError>;

    /// What a transaction paid, or `None` if it is in no block or has failed.
    async fn paid(&self, network: &str, transaction: &str) -> Result<Option<Paid>, BoxError>;

    /// A token's decimals.
    async fn decimals(&self, network: &str, asset: &str) -> Result<u8, BoxError>;
}

/// What one transaction paid.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Paid {
    /// The time of its block, if the node says.
    pub time: Option<SystemTime>,
    /// Its transfers of tokens from one wallet to another.
    pub credits: Vec<Credit>,
}

/// Tokens that a wallet was sent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Credit {
    /// The token.
    pub asset: String,
    /// The wallet. On Solana that is the owner of the token account.
    pub receiver: String,
    /// How much.
    pub amount: Amount,
}
