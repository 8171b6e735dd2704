//! The HTTP client for facilitators and webhooks.

use std::{net::IpAddr, time::Duration};

use reqwest::{Client, Url, redirect, retry};

use crate::error::{SetupError, with_causes};

/// Reads `url`, and makes a client for it that sends each request once and to no other place.
pub(crate) fn client_for(of: &'static str, url: &str) -> Result<(Client, Url), SetupError> {
    let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or(SetupError::Url { of, problem: "must be a whole http:// or https:// URL" })?;
    let mut client = Client::builder()
        .redirect(redirect::Policy::none())
        .retry(retry::never())
        .connect_timeout(Duration::from_secs(10))
        .pool_idle_timeout(Duration::from_secs(15))
        .user_agent(concat!("x402-idempotency-proxy/", env!("CARGO_PKG_VERSION")));
    if is_loopback(&url) {
        client = client.no_proxy();
    }
    if url.scheme() == "http" {
        // Root certificates are slow to load, and a small image may have none.
        client = client.tls_certs_only([]);
    }
    Ok((client.build().map_err(|error| SetupError::Client(describe(error)))?, url))
}

/// Leaves out the URL, which can hold a key.
pub(crate) fn describe(error: reqwest::Error) -> String {
    with_causes(&error.without_url())
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}
