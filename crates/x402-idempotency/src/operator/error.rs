use crate::{
    base::{BoxError, Key},
    books::Amount,
    engine::WriteError,
    purchase::Unreadable,
    store::StoreError,
};

/// Why an [`Operator`](super::Operator) call failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum OperatorError {
    /// The store failed. A change may have been made.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// The resolver failed.
    #[error("the resolver failed: {0}")]
    Resolver(BoxError),
    /// The record is corrupt, or a later release wrote it.
    #[error("the record cannot be read: {0}")]
    Unreadable(BoxError),
    /// The text is not a payment identifier.
    #[error("an identifier is 16 to 128 characters of A-Z, a-z, 0-9, `_` and `-`")]
    InvalidIdentifier,
    /// The purchase is paid, or a request is working on it.
    #[error("the purchase is not unresolved")]
    NotUnresolved,
    /// The purchase was written after it was inspected.
    #[error("the purchase has changed since it was inspected")]
    Changed,
    /// The call needs a [ledger](crate::IdempotencyBuilder::ledger).
    #[error("there is no ledger")]
    NoLedger,
    /// The ledger failed. A change may have been made.
    #[error("the ledger failed: {0}")]
    Ledger(BoxError),
    /// The body store failed.
    #[error("the body store failed: {0}")]
    BodyStore(BoxError),
    /// A request is working on the purchase.
    #[error("a request is working on the purchase; try again shortly")]
    InProgress,
    /// The ledger has another refund of the sale.
    #[error("the sale was refunded already, in another transaction")]
    AlreadyRefunded,
    /// The text cannot be the transaction of a refund.
    #[error("a refund has a transaction of its own, of 1 to 256 characters, which is not the sale's")]
    InvalidRefund,
    /// The transaction is not the refund that it was given as.
    #[error(transparent)]
    NotTheRefund(#[from] Mismatch),
    /// The node failed, or there is none for the network.
    #[error("the chain could not be read: {0}")]
    Chain(BoxError),
}

/// Why a transaction is not taken for a refund. Amounts are in the token's smallest unit.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Mismatch {
    /// It paid for the sale with this key.
    #[error("that transaction is the payment of the sale {0}, and so no refund")]
    Payment(Key),
    /// A node has said what it paid for other sales, so only a node can say whether any of it is left.
    #[error(
        "that transaction is the refund of other sales. Only a node can say whether it paid for this one too"
    )]
    NeedsNode,
    /// The sale lacks what a check needs.
    #[error("the sale's network, asset or payer is not known, so no node can check its refund")]
    UnknownTerms,
    /// The node knows of no such transaction that succeeded.
    #[error(
        "the node knows of no such transaction that succeeded. If it was only just sent, try again shortly"
    )]
    NotFound,
    /// It moved none of the sale's asset to the sale's payer.
    #[error("that transaction moved none of the sale's asset to the sale's payer")]
    NothingMoved,
    /// Its block is older than the sale.
    #[error("that transaction is older than the sale")]
    TooEarly,
    /// All that it paid to this payer counts for other sales.
    #[error("all that this transaction paid to the payer is already recorded for other sales")]
    UsedUp,
    /// It paid less than the sale's amount.
    #[error("the sale is of {owed} units, and that transaction has only {left} for it")]
    TooLittle {
        /// The sale's amount.
        owed: Box<Amount>,
        /// What it paid to the payer, less what counts for other sales.
        left: Box<Amount>,
    },
}

impl From<Unreadable> for OperatorError {
    fn from(cause: Unreadable) -> Self {
        Self::Unreadable(cause.into())
    }
}

impl From<WriteError> for OperatorError {
    fn from(error: WriteError) -> Self {
        match error {
            WriteError::Lost => Self::Changed,
            WriteError::Store(error) => error.into(),
        }
    }
}
