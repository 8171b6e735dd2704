//! The headers that the layer reads and writes.

use http::HeaderName;

/// Carries the identifier of a request whose payment has none, and of an outcome lookup.
pub const PAYMENT_IDENTIFIER: HeaderName = HeaderName::from_static("payment-identifier");
/// Names a purchase of one payer, on a route that takes [any buyer](crate::Route::any_buyer).
pub const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");
/// `MISS` on a paid response that was made for this request, `HIT` on a replay.
pub const CACHE: HeaderName = HeaderName::from_static("x-payment-identifier-cache");
/// The x402 v2 challenge.
pub const PAYMENT_REQUIRED: HeaderName = HeaderName::from_static("payment-required");
/// The x402 v2 payment.
pub const PAYMENT_SIGNATURE: HeaderName = HeaderName::from_static("payment-signature");
/// The x402 v2 receipt.
pub const PAYMENT_RESPONSE: HeaderName = HeaderName::from_static("payment-response");
/// The x402 v1 payment.
pub const X_PAYMENT: HeaderName = HeaderName::from_static("x-payment");
/// The x402 v1 receipt.
pub const X_PAYMENT_RESPONSE: HeaderName = HeaderName::from_static("x-payment-response");

/// The request headers that hold a payment or its identifier.
pub(crate) const OF_PAYMENT: [HeaderName; 3] = [PAYMENT_SIGNATURE, X_PAYMENT, PAYMENT_IDENTIFIER];

/// The request headers that CORS must allow for a buyer in a browser.
pub fn cors_allowed() -> Vec<HeaderName> {
    // `@x402/fetch` puts this response header on its paid requests.
    vec![
        PAYMENT_SIGNATURE,
        X_PAYMENT,
        PAYMENT_IDENTIFIER,
        IDEMPOTENCY_KEY,
        http::header::ACCESS_CONTROL_EXPOSE_HEADERS,
    ]
}

/// The response headers that CORS must expose to a buyer in a browser.
pub fn cors_exposed() -> Vec<HeaderName> {
    vec![PAYMENT_REQUIRED, PAYMENT_RESPONSE, X_PAYMENT_RESPONSE, CACHE, http::header::RETRY_AFTER]
}
