use crate::{base::BoxError, engine::WriteError, purchase::Unreadable, store::StoreError};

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
