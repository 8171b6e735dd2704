use axum::response::Response;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};

use crate::base::{BufferedBody, Digest};

/// Decides which of a response's headers and trailers are stored.
#[derive(Clone, Default)]
pub(crate) struct HeaderFilter {
    pub(crate) kept: Vec<HeaderName>,
    pub(crate) dropped: Vec<HeaderName>,
}

impl HeaderFilter {
    pub(super) fn apply<'a>(
        &self,
        headers: &'a HeaderMap,
    ) -> impl Iterator<Item = (&'a HeaderName, &'a HeaderValue)> {
        let is_hop_by_hop = |name: &HeaderName| {
            let connection = headers.get_all(header::CONNECTION).into_iter();
            let mut listed = connection.flat_map(|value| value.as_bytes().split(|&byte| byte == b','));
            listed.any(|listed| listed.trim_ascii().eq_ignore_ascii_case(name.as_ref()))
        };
        headers.iter().filter(move |(name, value)| {
            let by_default = !(value.is_sensitive() || is_private_or_transient(name) || is_hop_by_hop(name));
            (by_default || self.kept.contains(name)) && !self.dropped.contains(name)
        })
    }
}

fn is_private_or_transient(name: &HeaderName) -> bool {
    matches!(
        name.as_str(),
        // Cookies and credentials.
        "set-cookie" | "set-cookie2" | "cookie" | "authorization" | "proxy-authorization"
            | "www-authenticate" | "proxy-authenticate" | "authentication-info" | "proxy-authentication-info"
            | "x-api-key" | "x-auth-token" | "payment-identifier" | "payment-signature" | "x-payment"
            // Of one connection or one moment.
            | "connection" | "keep-alive" | "proxy-connection" | "te" | "transfer-encoding" | "upgrade" | "date"
            // The record holds the receipt.
            | "payment-response"
    )
}

/// All of a response that is stored, apart from its body.
#[derive(Clone, Copy)]
pub(crate) struct ResponseHead<'a> {
    pub(crate) status: StatusCode,
    pub(crate) headers: &'a HeaderMap,
    pub(crate) trailers: Option<&'a HeaderMap>,
    pub(crate) filter: &'a HeaderFilter,
}

/// A body in the body store.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Object {
    pub(crate) name: String,
    pub(crate) length: u64,
    /// The SHA-256 of its bytes.
    pub(crate) digest: Digest,
}

/// A response, ready to replay.
pub(crate) struct SavedResponse {
    pub(crate) status: StatusCode,
    pub(crate) headers: HeaderMap,
    pub(crate) body: BufferedBody,
    /// Where the body's data is, if it is not here.
    pub(crate) object: Option<Object>,
}

impl From<SavedResponse> for Response {
    fn from(saved: SavedResponse) -> Self {
        let mut response = Self::new(saved.body.into_body());
        (*response.status_mut(), *response.headers_mut()) = (saved.status, saved.headers);
        response
    }
}
