//! The facilitator's endpoints on the buyers' listener, for an app that runs elsewhere.

use std::{fmt, sync::Arc};

use aws_lc_rs::{
    constant_time::verify_slices_are_equal,
    digest::{Digest, SHA256, digest},
};
use axum::{
    extract::Request,
    response::{IntoResponse, Response},
};
use http::{
    StatusCode, Uri,
    header::{AUTHORIZATION, CONNECTION, WWW_AUTHENTICATE},
};
use tokio_util::sync::CancellationToken;
use x402_idempotency::guard::Problem;

use crate::{
    app::{is_forwarding, remove_where},
    calls::{InnerListener, error},
    error::SetupError,
};

/// Where the endpoints are, and the token that opens them.
pub(crate) struct CallsPath {
    /// It has a slash before it, and none after.
    prefix: String,
    /// Digests have one length, so comparing them does not even show the token's.
    token: Digest,
}

pub(crate) struct Gateway {
    pub(crate) path: CallsPath,
    pub(crate) calls: Arc<InnerListener>,
    pub(crate) draining: CancellationToken,
}

/// A shorter one could be guessed, and then a buyer could settle on its own terms.
const SHORTEST_TOKEN: usize = 16;

impl CallsPath {
    pub(crate) fn new(path: &str, token: &str) -> Result<Self, SetupError> {
        let (path, token) = (path.trim().trim_matches('/'), token.trim());
        let is_word = |segment: &str| {
            !segment.trim_matches('.').is_empty()
                && segment.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._~".contains(&byte))
        };
        if !path.split('/').all(is_word) {
            return Err(SetupError::Paths(
                "the facilitator path must be one that the app does not use, in letters, digits and `-._~`, such as /_x402".into(),
            ));
        }
        if token.len() < SHORTEST_TOKEN || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(SetupError::Credentials(
                "the facilitator token must be at least 16 visible ASCII characters, with no spaces. Make one with `openssl rand -hex 32`",
            ));
        }
        Ok(Self { prefix: format!("/{path}"), token: digest(&SHA256, token.as_bytes()) })
    }

    /// Whether a request is the paywall's.
    pub(crate) fn admits<B>(&self, request: &Request<B>) -> bool {
        let given =
            request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let is_token = |token: &str| {
            verify_slices_are_equal(digest(&SHA256, token.trim().as_bytes()).as_ref(), self.token.as_ref())
                .is_ok()
        };
        self.rest_of(request.uri()).is_some()
            && given.is_some_and(|(scheme, token)| scheme.eq_ignore_ascii_case("bearer") && is_token(token))
    }

    /// What follows the prefix, with the query.
    fn rest_of<'a>(&self, uri: &'a Uri) -> Option<&'a str> {
        let rest = uri.path_and_query()?.as_str().strip_prefix(&self.prefix)?;
        (rest.is_empty() || rest.starts_with(['/', '?'])).then_some(rest)
    }
}

impl fmt::Display for CallsPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.prefix)
    }
}

impl Gateway {
    /// The listener stays open for the calls of purchases that are draining, so new buyers are turned away here.
    pub(crate) fn takes(&self, request: &Request) -> bool {
        self.path.rest_of(request.uri()).is_some() || self.draining.is_cancelled()
    }

    pub(crate) async fn answer(&self, mut request: Request) -> Response {
        let Some(rest) = self.path.rest_of(request.uri()) else {
            return ([(CONNECTION, "close")], Problem::busy()).into_response();
        };
        let own = format!("/{}", rest.trim_start_matches('/')).parse();
        let Some(own) = own.ok().filter(|_| self.path.admits(&request)) else {
            metrics::counter!("x402_idempotency_proxy_unauthorized_total").increment(1);
            let refusal =
                error(StatusCode::UNAUTHORIZED, "send `Authorization: Bearer` with the facilitator token");
            return ([(WWW_AUTHENTICATE, "Bearer")], refusal).into_response();
        };
        *request.uri_mut() = own;
        // The paywall's headers may go on to the facilitator, whose own CDN can refuse those of ours.
        remove_where(request.headers_mut(), |name| {
            name == AUTHORIZATION
                || is_forwarding(name)
                || name.as_str().starts_with("cf-")
                || name == "cdn-loop"
        });
        self.calls.answer(request).await
    }
}
