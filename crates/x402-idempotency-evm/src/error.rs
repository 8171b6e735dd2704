use alloy_primitives::{Address, B256, U256};
use x402_idempotency_rpc::Error as CallError;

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
    #[error("the node's answers about {0} disagree")]
    Inconsistent(B256),
    #[error("{0:.80} is not an address")]
    NoAddress(String),
    #[error(transparent)]
    Call(#[from] CallError),
}

impl Error {
    /// Whether it says nothing about the question, which is then put again in the next call.
    pub fn ends_the_call(&self) -> bool {
        matches!(self, Self::Call(error) if error.is_out_of_time())
    }

    pub fn is_timeout(&self) -> bool {
        matches!(self, Self::Call(CallError::Timeout(_)))
    }
}
