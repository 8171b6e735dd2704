use async_trait::async_trait;
use auto_impl::auto_impl;
use http::{Extensions, HeaderMap};
use serde_json::Value;

use crate::{base::BoxError, x402::Receipt};

/// A paywall's facilitator, as a [`Guard`](crate::guard::Guard) calls it. Requests and answers are the JSON bodies of
/// `POST /verify` and `POST /settle`.
///
/// An error is always a tolerable answer: from `verify` it gives the buyer 503, and from `settle` it
/// leaves the purchase unresolved. So report a payment that is refused as an answer. `settle` must not
/// retry, because only a refusal of the first presentation proves that nothing was charged.
#[async_trait]
#[auto_impl(Arc, Box)]
pub trait Facilitator: Send + Sync + 'static {
    /// Checks a payment. The answer has `isValid`.
    async fn verify(&self, request: &str) -> Result<Value, BoxError>;

    /// Presents a payment, once. The answer has `success`.
    async fn settle(&self, request: &str) -> Result<Value, BoxError>;

    /// For a free run, which skips the paywall: adds the extensions that it would have given the
    /// handler. There is a receipt where the paywall settles first. The request itself always gets the
    /// purchase's [`Receipt`] as an extension.
    fn prepare_request(&self, _extensions: &mut Extensions, _receipt: Option<&Receipt>) {}

    /// For a response that may reach a buyer without passing the paywall: makes the changes that it
    /// would have made, apart from adding the receipt.
    ///
    /// It has no default, because a paywall that marks paid responses as private, or takes out headers
    /// meant for itself, must have that done to replays too. Leave it empty if yours changes nothing.
    fn finish_response(&self, headers: &mut HeaderMap);
}
