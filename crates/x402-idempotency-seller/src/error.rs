use std::fmt;

use x402_idempotency::BoxError;

/// Why a [`Seller`](crate::Seller) could not be opened. The message has the cause, and never quotes a URL, which can
/// hold a password.
pub struct OpenError {
    part: &'static str,
    cause: BoxError,
}

impl OpenError {
    pub(crate) fn of(part: &'static str) -> impl Fn(BoxError) -> Self {
        move |cause| Self { part, cause }
    }
}

impl fmt::Display for OpenError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot open the {}: {}", self.part, self.cause)
    }
}

// `main` and `unwrap` print this form, and the message is what says how to fix it.
impl fmt::Debug for OpenError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for OpenError {}
