//! Gives an answer that the app did not make for this request the CORS headers that the app would have.

use std::{sync::Arc, time::Duration};

use axum::{body::Body, extract::Request};
use http::{HeaderMap, HeaderName, HeaderValue, Method, header};
use tokio::time::timeout;
use x402_idempotency::{headers::cors_exposed, mpp::PAYMENT_RECEIPT};

use crate::{
    app::App,
    recent::{Hashed, Recent},
};

const MAX_ORIGINS: usize = 4096;
const MAX_ORIGIN_BYTES: usize = 512;
const PREFLIGHT_TIMEOUT: Duration = Duration::from_secs(2);

/// The origins that the app has allowed at each URL, for when it has not answered the request itself.
#[derive(Default)]
pub(crate) struct Origins(Recent<HeaderMap, MAX_ORIGINS>);

/// The request that a browser sends before one from another origin.
pub(crate) struct Preflight(http::Request<()>);

impl Preflight {
    /// `None` for a request that is not from a page.
    pub(crate) fn of(request: &Request) -> Option<Self> {
        let origin = request.headers().get(header::ORIGIN).filter(|it| it.len() <= MAX_ORIGIN_BYTES)?;
        let mut preflight = http::Request::builder()
            .method(Method::OPTIONS)
            .uri(request.uri().clone())
            .header(header::ORIGIN, origin)
            .header(header::ACCESS_CONTROL_REQUEST_METHOD, request.method().as_str());
        if let Some(host) = request.headers().get(header::HOST) {
            preflight = preflight.header(header::HOST, host);
        }
        preflight.body(()).ok().map(Self)
    }
}

impl Origins {
    /// Learns from the headers of the app's answer to the request that `preflight` is of.
    pub(crate) fn note(&self, preflight: &Preflight, apps: &HeaderMap) {
        // Copies, since a header holds on to its connection's whole buffer.
        let copy = |name: HeaderName| {
            Some((name.clone(), HeaderValue::from_bytes(apps.get(name)?.as_bytes()).ok()?))
        };
        let Some(allowed) = copy(header::ACCESS_CONTROL_ALLOW_ORIGIN) else { return };
        let headers = [allowed].into_iter().chain(copy(header::ACCESS_CONTROL_ALLOW_CREDENTIALS)).collect();
        self.0.insert(self.key(preflight), headers);
    }

    /// What the app has said of this origin, if anything.
    pub(crate) fn known(&self, preflight: &Preflight) -> Option<HeaderMap> {
        self.0.get(self.key(preflight))
    }

    /// The same, for which `app` is asked if it has to be. The browser may have asked another replica.
    pub(crate) async fn ask(&self, preflight: &Preflight, app: &Arc<App>) -> HeaderMap {
        if self.known(preflight).is_none()
            && let (asking, _) = app.send(preflight.0.clone().map(|()| Body::empty()))
            && let Ok(Ok(answer)) = timeout(PREFLIGHT_TIMEOUT, asking).await
        {
            self.note(preflight, answer.headers());
        }
        self.known(preflight).unwrap_or_default()
    }

    fn key(&self, Preflight(request): &Preflight) -> Hashed {
        self.0.key((
            [header::ORIGIN, header::HOST].map(|name| request.headers().get(name)),
            request.uri().path(),
        ))
    }
}

pub(crate) fn headers_of(response: &HeaderMap) -> HeaderMap {
    let fields = response.iter().filter(|(name, _)| is_cors(name));
    fields.map(|(name, value)| (name.clone(), value.clone())).collect()
}

/// With none from the app, a replay keeps those that it was stored with.
pub(crate) fn apply(apps: HeaderMap, response: &mut HeaderMap) {
    if !apps.contains_key(header::ACCESS_CONTROL_ALLOW_ORIGIN) {
        return;
    }
    let exposed: Vec<_> = response.get_all(header::ACCESS_CONTROL_EXPOSE_HEADERS).iter().cloned().collect();
    response.extend(apps);
    let ours =
        cors_exposed().into_iter().chain(response.contains_key(PAYMENT_RECEIPT).then_some(PAYMENT_RECEIPT));
    for name in exposed.into_iter().chain(ours.map(HeaderValue::from)) {
        response.append(header::ACCESS_CONTROL_EXPOSE_HEADERS, name);
    }
}

fn is_cors(name: &HeaderName) -> bool {
    name.as_str().starts_with("access-control-")
}
