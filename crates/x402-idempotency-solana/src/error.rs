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
    #[error("the node's answer to {0} does not fit the question")]
    Inconsistent(&'static str),
    #[error("the node's URL has come to serve another cluster")]
    OtherCluster,
    #[error("{0:.80} is not a token on this cluster")]
    NoToken(String),
    #[error("{0:.80} is not an address")]
    NoAddress(String),
    #[error(transparent)]
    Call(#[from] x402_idempotency_rpc::Error),
}
