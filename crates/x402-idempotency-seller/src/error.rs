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
    pub(crate) fn of(part: &'static str) -> impl Fn(BoxError) -> Self {
        move |cause| Self { part, cause }
    }
}
