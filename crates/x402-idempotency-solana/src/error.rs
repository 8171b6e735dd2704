use std::time::Duration;

/// The address of a node is not an `http` or `https` URL.
///
/// The message leaves the URL out, since such URLs often hold an API key.
#[derive(Debug, thiserror::Error)]
#[error("an RPC node's address must be an http or https URL, such as http://127.0.0.1:8899")]
#[non_exhaustive]
pub struct InvalidUrl;

/// Why an authorization could not be decided. None of these means that it did not settle.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("{0:.80} is not a Solana network")]
    NotSolana(String),
    #[error("no node serves {0:.80}")]
    NoNode(String),
    #[error("transaction {0} landed, but does not show the asset, recipient and amount that were required")]
    OtherTerms(String),
    #[error("the node has no block from around the time of the purchase with the transaction's blockhash")]
    UnknownBlockhash,
    #[error("the blockhash has expired, but the node's history does not reach back to it, in slot {0}")]
    ShortHistory(u64),
    #[error("{method} failed: {reason:.300}")]
    Rpc { method: &'static str, reason: String },
    #[error("the node's answer to {0} does not fit the question")]
    Inconsistent(&'static str),
    #[error("the node's rate limit would hold {0} up for too long")]
    RateLimited(&'static str),
    #[error("the node did not decide within {0:?}")]
    Timeout(Duration),
}
