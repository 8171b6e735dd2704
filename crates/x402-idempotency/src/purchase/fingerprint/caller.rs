//! Who is asking. It decides who sees a stored response, and never who is charged. The digests are part of the
//! stored format.

use std::sync::Arc;

use http::{HeaderMap, HeaderName, StatusCode, header};

use super::{
    cookies,
    credentials::{feed_cookies, feed_header, is_incidental, items},
    parts::{Part, Subject},
};
use crate::base::{Domain, Hasher};

/// A salted digest of some of a request's headers.
pub(crate) type Mark = [u8; 16];

#[derive(Clone)]
pub(crate) struct Caller(Arc<Request>);

struct Request {
    salt: String,
    headers: HeaderMap,
    credentials: Mark,
    /// Not if a scope tells users apart, or the route leaves credentials out.
    credentials_count: bool,
    has_secret: bool,
    is_safe: bool,
    /// For a purchase that no header helps to find: the route's own, which must then match to see its response.
    selecting: Option<Vec<HeaderName>>,
}

impl Caller {
    /// `is_found_without_headers` for a request with no identifier and no key.
    pub(crate) fn of(subject: &Subject<'_>, is_found_without_headers: bool) -> Self {
        let Subject { settings, salt, scoped, head, .. } = *subject;
        let credentials_count = !scoped && !settings.left_out.contains(&Part::Credentials);
        let (mut hasher, mut has_secret) = (Hasher::new(Domain::Caller), scoped);
        hasher.field(salt);
        if credentials_count {
            has_secret = settings.credentials.feed(&head.headers, &mut hasher);
        }
        Self(Arc::new(Request {
            salt: salt.to_owned(),
            headers: head.headers.clone(),
            credentials: mark(&mut hasher),
            credentials_count,
            has_secret,
            is_safe: head.method.is_safe(),
            selecting: is_found_without_headers.then(|| settings.headers.clone()),
        }))
    }

    pub(crate) fn credentials(&self) -> Mark {
        self.0.credentials
    }

    pub(crate) fn repeats(&self, credentials: Mark) -> bool {
        !self.0.credentials_count || self.0.credentials == credentials
    }

    /// Whether it has a scope, or a credential that a stranger would not know.
    pub(crate) fn has_secret(&self) -> bool {
        self.0.has_secret
    }

    /// Whether its method only reads.
    pub(crate) fn is_safe(&self) -> bool {
        self.0.is_safe
    }

    /// The names of this request's headers that chose a response to it.
    pub(crate) fn selecting(&self, status: StatusCode, response: &HeaderMap) -> Vec<String> {
        let varying = response.get_all(header::VARY).iter().flat_map(|it| items(it.as_bytes()));
        let mut names: Vec<_> = varying.filter_map(|name| HeaderName::from_bytes(name).ok()).collect();
        // `Origin` chooses only the CORS headers, which are made anew for a replay.
        names.retain(|name| !is_incidental(name) && name != "*" && name != header::ORIGIN);
        if let Some(own) = &self.0.selecting {
            names.extend(own.iter().cloned());
            names.extend_from_slice(&match status {
                StatusCode::PARTIAL_CONTENT => vec![header::RANGE, header::IF_RANGE],
                StatusCode::NOT_MODIFIED => vec![header::IF_NONE_MATCH, header::IF_MODIFIED_SINCE],
                _ => Vec::new(),
            });
        }
        names.iter().map(|name| name.as_str().to_owned()).collect()
    }

    /// What this request has in the headers of those names.
    pub(crate) fn selection(&self, names: &[String]) -> Mark {
        let (mut hasher, headers) = (Hasher::new(Domain::Caller), &self.0.headers);
        hasher.field(&self.0.salt);
        for name in names {
            if name == "cookie" {
                feed_cookies(headers, |name| !cookies::is_impersonal(name), &mut hasher);
            } else {
                feed_header(headers, name, &mut hasher);
            }
        }
        mark(&mut hasher)
    }
}

fn mark(hasher: &mut Hasher) -> Mark {
    let digest = hasher.finish();
    std::array::from_fn(|at| digest[at])
}
