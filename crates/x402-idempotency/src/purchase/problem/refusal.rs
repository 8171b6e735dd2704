use http::StatusCode;
use serde::Serialize;

/// Why the layer answered a request itself. It is in that response's extensions, for outer layers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Refusal {
    /// 400: the payment has no identifier.
    IdentifierRequired,
    /// 400: the identifier has bad grammar, or two disagree.
    IdentifierInvalid,
    /// 400: the payment is undecodable, ambiguous or too long.
    PaymentMalformed,
    /// 400: the guard does not take these terms or this validity period.
    PaymentUnsupported,
    /// 400: the proxy cannot be sure how its app would read the request.
    RequestMalformed,
    /// 403: the replay policy is not met.
    ReplayDenied,
    /// 408: the request body broke off, or did not arrive in time.
    BodyIncomplete,
    /// 409: the identifier names a purchase of something else.
    IdentifierConflict,
    /// 409: the authorization belongs to another purchase.
    AuthorizationReused,
    /// 410: the purchase is paid, and only its receipt is left.
    ResponseUnavailable,
    /// 413: the request body is too long, or nests too deep.
    BodyTooLarge,
    /// 502: the proxy's app cannot be reached, or broke off.
    UpstreamUnavailable,
    /// 502: the paywall of the proxy's app goes round the proxy.
    UpstreamMisconfigured,
    /// 503: the purchase has no answer yet.
    InProgress,
    /// 503: money may have moved.
    PaymentUnresolved,
    /// 503: the store cannot be reached, or the record cannot be read.
    StoreUnavailable,
    /// 503: the store has no room.
    StoreFull,
    /// 503: too many bodies are being buffered, or too many attempts have outlived their buyers.
    Overloaded,
    /// 503: the facilitator could not verify the payment. Nothing was charged.
    FacilitatorUnavailable,
    /// 504: the proxy's app took too long.
    UpstreamTimeout,
}

impl Refusal {
    /// The `code` in the response's body.
    pub fn code(self) -> &'static str {
        self.wire().1
    }

    pub(crate) fn wire(self) -> (StatusCode, &'static str) {
        match self {
            Self::IdentifierRequired => (StatusCode::BAD_REQUEST, "identifier_required"),
            Self::IdentifierInvalid => (StatusCode::BAD_REQUEST, "identifier_invalid"),
            Self::PaymentMalformed => (StatusCode::BAD_REQUEST, "payment_malformed"),
            Self::PaymentUnsupported => (StatusCode::BAD_REQUEST, "payment_unsupported"),
            Self::RequestMalformed => (StatusCode::BAD_REQUEST, "request_malformed"),
            Self::UpstreamUnavailable => (StatusCode::BAD_GATEWAY, "upstream_unavailable"),
            Self::UpstreamMisconfigured => (StatusCode::BAD_GATEWAY, "upstream_misconfigured"),
            Self::UpstreamTimeout => (StatusCode::GATEWAY_TIMEOUT, "upstream_timeout"),
            Self::ReplayDenied => (StatusCode::FORBIDDEN, "replay_denied"),
            Self::BodyIncomplete => (StatusCode::REQUEST_TIMEOUT, "body_incomplete"),
            Self::IdentifierConflict => (StatusCode::CONFLICT, "identifier_conflict"),
            Self::AuthorizationReused => (StatusCode::CONFLICT, "authorization_reused"),
            Self::ResponseUnavailable => (StatusCode::GONE, "response_unavailable"),
            Self::BodyTooLarge => (StatusCode::PAYLOAD_TOO_LARGE, "body_too_large"),
            Self::InProgress => (StatusCode::SERVICE_UNAVAILABLE, "in_progress"),
            Self::PaymentUnresolved => (StatusCode::SERVICE_UNAVAILABLE, "payment_unresolved"),
            Self::StoreUnavailable => (StatusCode::SERVICE_UNAVAILABLE, "store_unavailable"),
            Self::StoreFull => (StatusCode::SERVICE_UNAVAILABLE, "store_full"),
            Self::Overloaded => (StatusCode::SERVICE_UNAVAILABLE, "overloaded"),
            Self::FacilitatorUnavailable => (StatusCode::SERVICE_UNAVAILABLE, "facilitator_unavailable"),
        }
    }
}

/// Whether the purchase has been charged, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Charged {
    None,
    Unknown,
    Settled,
}
