use x402_idempotency::BoxError;

/// Why a [`Seller`](crate::Seller) could not be opened. The message has the cause, and never quotes a URL, which can
/// hold a password.
// `main` and `unwrap` print `Debug`, and the message is what says how to fix it.
#[derive(derive_more::Debug, thiserror::Error)]
#[debug("{}", self)]
#[error("cannot open the {part}: {cause}")]
pub struct OpenError {
    part: &'static str,
    cause: BoxError,
}

impl OpenError {
    /// Whether the database was reached and has no ledger, which was not to be [created](crate::SellerBuilder::create).
    pub fn is_missing_ledger(&self) -> bool {
        cfg_select! {
            any(feature = "postgres", feature = "sqlite") => {
                matches!(self.cause.downcast_ref(), Some(x402_idempotency_sql::ConnectError::MissingLedger))
            }
            _ => false,
        }
    }

    pub(crate) fn of(part: &'static str) -> impl Fn(BoxError) -> Self {
        move |cause| Self { part, cause }
    }
}
