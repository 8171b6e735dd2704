//! The HTTP client for facilitators and webhooks.

use std::{net::IpAddr, sync::OnceLock, time::Duration};

use reqwest::{Client, Url, redirect, retry};

use crate::error::{SetupError, with_causes};

/// A client for each sort of URL that a redirect may lead to: HTTP or HTTPS, and on loopback or not.
#[derive(Default)]
pub(crate) struct Clients([[OnceLock<Client>; 2]; 2]);

impl Clients {
    pub(crate) fn get(&self, url: &Url) -> Result<&Client, SetupError> {
        let made = &self.0[usize::from(url.scheme() == "http")][usize::from(is_loopback(url))];
        made.get().map_or_else(|| client(url).map(|client| made.get_or_init(|| client)), Ok)
    }
}

/// Reads `url`, and makes a client for it.
pub(crate) fn client_for(of: &'static str, url: &str) -> Result<(Client, Url), SetupError> {
    let url = parse(of, url)?;
    Ok((client(&url)?, url))
}

pub(crate) fn parse(of: &'static str, url: &str) -> Result<Url, SetupError> {
    let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or(SetupError::Url { of, problem: "must be a whole http:// or https:// URL" })
}

/// It sends each request once, and to no other place.
fn client(url: &Url) -> Result<Client, SetupError> {
    let mut client = Client::builder()
        .redirect(redirect::Policy::none())
        .retry(retry::never())
        .connect_timeout(Duration::from_secs(10))
        .pool_idle_timeout(Duration::from_secs(15))
        .user_agent(concat!("x402-idempotency-proxy/", env!("CARGO_PKG_VERSION")));
    if is_loopback(url) {
        client = client.no_proxy();
    }
    if url.scheme() == "http" {
        // Root certificates are slow to load, and a small image may have none.
        client = client.tls_certs_only([]);
    }
    client.build().map_err(|error| SetupError::Client(describe(error)))
}

/// Leaves out the URL, which can hold a key.
pub(crate) fn describe(error: reqwest::Error) -> String {
    with_causes(&error.without_url())
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}
