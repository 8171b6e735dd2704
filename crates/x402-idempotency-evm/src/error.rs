use std::time::Duration;

use alloy_primitives::{Address, B256, U256};

/// The address of a node is not an `http` or `https` URL.
///
/// The message leaves the URL out, since such URLs often hold an API key.
#[derive(Debug, thiserror::Error)]
#[error("an RPC node's address must be an http or https URL, such as http://127.0.0.1:8545")]
#[non_exhaustive]
pub struct InvalidUrl;

/// Why an authorization could not be decided. None of these means that it did not settle.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("{0} is not an EVM network")]
    NotEvm(String),
    #[error("no node is configured for chain {0}")]
    NoNode(u64),
    #[error("the node configured for chain {expected} serves chain {actual}")]
    WrongChain { expected: u64, actual: u64 },
    #[error("the payment cannot be looked up: {0}")]
    Unreadable(String),
    #[error("the authorization settled, but its asset, recipient or amount is not what was required")]
    OtherTerms,
    #[error(
        "transaction {transaction} settled the permit for {paid}, which is less than the charge of {charge}"
    )]
    Underpaid { transaction: B256, paid: U256, charge: U256 },
    #[error("the permit's spender {0} is not x402's proxy for its scheme")]
    UnknownSpender(Address),
    #[error("transaction {0} may have made the transfer, but its logs do not prove it")]
    Ambiguous(B256),
    #[error("{method} failed: {reason}")]
    Rpc { method: &'static str, reason: String },
    #[error("the node's answers about {0} disagree")]
    Inconsistent(B256),
    #[error("the node did not decide within {0:?}")]
    Timeout(Duration),
    #[error("the node's rate limit would hold {0} up for too long")]
    RateLimited(&'static str),
}

impl Error {
    /// Whether it says nothing about the question, which is then put again in the next call.
    pub fn ends_the_call(&self) -> bool {
        matches!(self, Self::Timeout(_) | Self::RateLimited(_))
    }
}
