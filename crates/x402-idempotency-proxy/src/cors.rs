//! Gives an answer that the app did not make for this request the CORS headers that the app would have.

use http::{HeaderMap, HeaderName, HeaderValue, header};
use x402_idempotency::headers::cors_exposed;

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
    for name in exposed.into_iter().chain(cors_exposed().into_iter().map(HeaderValue::from)) {
        response.append(header::ACCESS_CONTROL_EXPOSE_HEADERS, name);
    }
}

fn is_cors(name: &HeaderName) -> bool {
    name.as_str().starts_with("access-control-")
}
