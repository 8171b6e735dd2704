//! Where the app is, and how to connect to it.

use std::{sync::Arc, time::Duration};

use axum::body::Body;
use http::{
    HeaderMap, HeaderValue, Uri,
    header::{HOST, LOCATION},
    uri::{PathAndQuery, Scheme},
};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use rustls::{ClientConfig, RootCertStore, crypto::aws_lc_rs};

use crate::error::SetupError;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Shorter than the keep-alive of Node.js, uvicorn and gunicorn, so that no request meets a connection as it closes.
const POOL_IDLE_TIMEOUT: Duration = Duration::from_secs(1);
/// A new connection costs more, and gunicorn's two seconds are unusual where TLS ends.
const TLS_POOL_IDLE_TIMEOUT: Duration = Duration::from_secs(4);

pub(super) type Client = legacy::Client<HttpsConnector<HttpConnector>, Body>;

#[derive(Debug)]
pub(crate) struct Origin(Uri);

impl Origin {
    pub(crate) fn parse(url: &str) -> Result<Self, SetupError> {
        let wrong = |problem| SetupError::Url { of: "upstream", problem };
        let origin =
            Uri::try_from(url.trim()).ok().filter(|it| matches!(it.scheme_str(), Some("http" | "https")));
        let origin = origin.ok_or(wrong("must be HTTP or HTTPS, such as http://127.0.0.1:3000"))?;
        if origin.path() != "/" || origin.query().is_some() || url.contains('@') {
            return Err(wrong("must have only a host and a port, since requests keep their paths"));
        }
        Ok(Self(origin))
    }

    pub(crate) fn address(&self) -> (&str, u16) {
        (
            self.0.host().unwrap_or_default(),
            self.0.port_u16().unwrap_or(if self.is_https() { 443 } else { 80 }),
        )
    }

    pub(super) fn client(&self) -> Result<Client, SetupError> {
        let mut roots = RootCertStore::empty();
        if self.is_https()
            && roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs).0 == 0
        {
            let problem =
                "no root certificate was found. Install the system's, or name a file in SSL_CERT_FILE";
            return Err(SetupError::Client(problem.into()));
        }
        let tls = ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()
            .map_err(|error| SetupError::Client(error.to_string()))?;
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        let connector = HttpsConnectorBuilder::new()
            .with_tls_config(tls.with_root_certificates(roots).with_no_client_auth())
            .https_or_http()
            .enable_http1()
            .wrap_connector(tcp);
        Ok(legacy::Client::builder(TokioExecutor::new())
            .pool_idle_timeout(if self.is_https() { TLS_POOL_IDLE_TIMEOUT } else { POOL_IDLE_TIMEOUT })
            .pool_timer(TokioTimer::new())
            .http1_writev(false)
            .build(connector))
    }

    /// Points a request at the app. A platform that ends TLS finds its app by the `Host`, which the client then sets.
    pub(super) fn aim(&self, uri: Uri, headers: &mut HeaderMap) -> Uri {
        if self.is_https() {
            headers.remove(HOST);
        }
        let mut target = self.0.clone().into_parts();
        target.path_and_query = uri.into_parts().path_and_query.or(Some(PathAndQuery::from_static("/")));
        Uri::from_parts(target).unwrap_or_default()
    }

    /// An app that was given its own `Host` redirects to that, where nothing can be bought.
    pub(super) fn keep_redirect_here(&self, headers: &mut HeaderMap) {
        let own_path = |location: &HeaderValue| {
            let (scheme, rest) = location.to_str().ok()?.split_once("://")?;
            let (authority, path) = rest.split_at(rest.find('/')?);
            let target = Self::parse(&format!("{scheme}://{}", authority.to_ascii_lowercase())).ok()?;
            let ((host, port), (own_host, own_port)) = (target.address(), self.address());
            // A browser would take these for another host's.
            let is_path = !path.starts_with("//") && !path.contains(['\\', '\t']);
            (is_path && port == own_port && host.eq_ignore_ascii_case(own_host))
                .then(|| path.try_into().ok())?
        };
        if self.is_https()
            && let Some(path) = headers.get(LOCATION).and_then(own_path)
        {
            headers.insert(LOCATION, path);
        }
    }

    fn is_https(&self) -> bool {
        self.0.scheme() == Some(&Scheme::HTTPS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_redirect_to_a_path_of_the_app_itself_is_kept_at_the_proxy() {
        let origin = Origin::parse("https://app.example").unwrap();
        for (location, expected) in [
            ("https://App.example:443/a?b#c", Some("/a?b#c")),
            ("https://app.example/", Some("/")),
            ("https://app.example//other.example", None),
            ("https://app.example/\\other.example", None),
            ("https://app.example.other/a", None),
            ("https://app.example:8443/a", None),
            ("/a?to=https://app.example/b", None),
        ] {
            let mut headers = HeaderMap::from_iter([(LOCATION, HeaderValue::from_static(location))]);
            origin.keep_redirect_here(&mut headers);
            assert_eq!(headers[LOCATION], expected.unwrap_or(location));
        }
    }
}
