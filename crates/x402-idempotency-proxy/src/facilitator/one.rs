//! One facilitator, and what may be sent to it.

use axum::{body::Body, response::Response};
use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Method, header};
use http_body_util::BodyExt;
use reqwest::Url;
use x402_idempotency::BoxError;

use super::{coinbase::CoinbaseKey, redirect};
use crate::{
    app::strip_hop_by_hop,
    error::SetupError,
    outbound::{self, Clients},
};

/// A real facilitator, and the proxy's credentials for it.
///
/// With no credentials, a proxy's only facilitator gets the headers of the paywall's call. A recovery has no such
/// call, and uses the headers of the latest one, so give credentials wherever tokens are short-lived.
///
/// Redirects are followed if they keep the method and the body, and do not go from HTTPS to HTTP. Another origin
/// gets no credentials, and none of the paywall's headers.
#[derive(derive_more::Debug)]
#[debug("Facilitator {{ host: {:?}, .. }}", base.host_str())]
pub struct Facilitator {
    clients: Clients,
    base: Url,
    headers: HeaderMap,
    coinbase: Option<CoinbaseKey>,
}

/// A request for a facilitator.
#[derive(Default)]
pub(super) struct Outgoing<'a> {
    pub(super) method: Method,
    /// Below the facilitator's own, with no slash before it.
    pub(super) path: &'a str,
    pub(super) query: Option<&'a str>,
    /// The paywall's, which may hold its credentials.
    pub(super) headers: HeaderMap,
    pub(super) content_type: Option<HeaderValue>,
    pub(super) body: Bytes,
}

impl Facilitator {
    /// `url` is the one that the app's paywall had before, with any path.
    pub fn new(url: &str) -> Result<Self, SetupError> {
        let (base, clients) = (outbound::parse("facilitator", url)?, Clients::default());
        clients.get(&base)?;
        Ok(Self { clients, base, headers: HeaderMap::new(), coinbase: None })
    }

    /// Sends this header with every call, and none of the paywall's.
    pub fn header(mut self, name: &str, value: &str) -> Result<Self, SetupError> {
        let (Ok(name), Ok(mut value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) else {
            return Err(SetupError::Credentials("a facilitator header has a character that HTTP forbids"));
        };
        value.set_sensitive(true);
        self.headers.append(name, value);
        Ok(self)
    }

    /// Signs a token for every call with a Coinbase API key, and sends none of the paywall's headers.
    /// `secret` is an Ed25519 key in base64, or a P-256 key in PEM.
    pub fn coinbase_key(mut self, id: &str, secret: &str) -> Result<Self, SetupError> {
        self.coinbase = Some(CoinbaseKey::new(id, secret)?);
        Ok(self)
    }

    pub(crate) fn address(&self) -> (&str, u16) {
        (self.base.host_str().unwrap_or_default(), self.base.port_or_known_default().unwrap_or_default())
    }

    /// The path of its URL, with no slash after it.
    pub(super) fn prefix(&self) -> &str {
        self.base.path().trim_end_matches('/')
    }

    /// Sends a request once. The response is never a redirect, which would lead a paywall round the proxy.
    pub(super) async fn send(&self, request: Outgoing<'_>) -> Result<Response, BoxError> {
        let Outgoing { method, path, query, headers, content_type, body } = request;
        let mut url = self.base.clone();
        url.set_path(&format!("{}/{path}", self.prefix()));
        if let Some(query) = query {
            url.set_query(Some(&self.base.query().map_or(query.to_owned(), |own| format!("{own}&{query}"))));
        }
        let mut has_left = false;
        for _ in 0..=redirect::MAX_FOLLOWED {
            has_left |= url.origin() != self.base.origin();
            let mut sent =
                if has_left { HeaderMap::new() } else { self.credentials(&method, &url, &headers)? };
            sent.extend(content_type.clone().map(|value| (header::CONTENT_TYPE, value)));
            let request = self.clients.get(&url)?.request(method.clone(), url.clone()).headers(sent);
            let response = request.body(body.clone()).send().await.map_err(outbound::describe)?;
            let mut response = Response::from(response);
            let Some(next) = redirect::target(&method, &url, &response)? else {
                strip_hop_by_hop(response.headers_mut());
                return Ok(response.map(|body| Body::new(body.map_err(outbound::describe))));
            };
            url = next;
        }
        Err("the facilitator redirects too many times".into())
    }

    fn credentials(&self, method: &Method, url: &Url, paywalls: &HeaderMap) -> Result<HeaderMap, BoxError> {
        let has_own = self.coinbase.is_some() || !self.headers.is_empty();
        let mut headers = if has_own { self.headers.clone() } else { to_pass_on(paywalls.clone()) };
        if let Some(key) = &self.coinbase {
            headers.insert(header::AUTHORIZATION, key.bearer(method, url)?);
        }
        Ok(headers)
    }
}

fn to_pass_on(mut headers: HeaderMap) -> HeaderMap {
    use header::{ACCEPT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, EXPECT, HOST};

    strip_hop_by_hop(&mut headers);
    for name in [HOST, CONTENT_LENGTH, CONTENT_TYPE, ACCEPT_ENCODING, EXPECT] {
        headers.remove(name);
    }
    headers.values_mut().for_each(|value| value.set_sensitive(true));
    headers
}
