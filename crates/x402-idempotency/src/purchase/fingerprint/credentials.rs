//! The headers and cookies that tell one caller from another.

use http::{HeaderMap, HeaderName, header};

use super::cookies;
use crate::{base::Hasher, payment::looks_random, x402::OF_PAYMENT};

/// A header with one of these in its name is a credential. Those of the first kind are taken to be secret.
const SECRET_WORDS: [&str; 5] = ["auth", "key", "token", "session", "secret"];
const NAMING_WORDS: [&str; 3] = ["user", "tenant", "account"];

/// A gateway may add a secret of its own to every request, a stranger's too.
const HOP_WORDS: [&str; 9] =
    ["origin", "proxy", "gateway", "cdn", "forwarded", "edge", "cloudfront", "cloudflare", "upstream"];

/// The ends of names that say nothing of the caller, and may change from one try to the next.
const INCIDENTAL: [&str; 9] = [
    "idempotency-key",
    "user-agent",
    "sec-fetch-user",
    "sec-websocket-key",
    // MCP forbids its use for authentication, and a client that restarts gets a new one.
    "mcp-session-id",
    "trace-id",
    "request-id",
    "correlation-id",
    "x-vercel-oidc-token",
];

/// The headers and cookies that a route says tell its users apart. With none, the usual ones do.
#[derive(Clone, Default)]
pub(crate) struct Credentials {
    pub(crate) headers: Vec<HeaderName>,
    pub(crate) cookies: Vec<String>,
}

impl Credentials {
    /// Returns whether any is a secret.
    pub(super) fn feed(&self, headers: &HeaderMap, hasher: &mut Hasher) -> bool {
        let is_usual = self.headers.is_empty() && self.cookies.is_empty();
        let counts = |name: &&HeaderName| match is_usual {
            true => {
                let mut words = SECRET_WORDS.iter().chain(&NAMING_WORDS);
                !is_incidental(name) && words.any(|word| name.as_str().contains(word))
            }
            false => self.headers.contains(name) && *name != header::COOKIE,
        };
        let mut names: Vec<_> = headers.keys().filter(counts).map(HeaderName::as_str).collect();
        names.sort_unstable();
        names.iter().for_each(|name| feed_header(headers, name, hasher));

        let takes_all = is_usual || self.headers.contains(&header::COOKIE);
        let counts = |name: &[u8]| {
            (takes_all && !cookies::is_impersonal(name))
                || self.cookies.iter().any(|it| it.as_bytes() == name)
        };
        let has_secret_cookie = feed_cookies(headers, counts, hasher);
        has_secret_cookie
            || names
                .iter()
                .filter(|name| !is_usual || !is_added_by_hop(name))
                .any(|name| headers.get_all(*name).iter().any(|it| is_secret(name.as_bytes(), it.as_bytes())))
    }
}

pub(super) fn feed_header(headers: &HeaderMap, name: &str, hasher: &mut Hasher) {
    hasher.tag(b'h').field(name);
    for item in headers.get_all(name).iter().flat_map(|value| items(value.as_bytes())) {
        hasher.tag(b',').field(item);
    }
}

/// Returns whether any is a secret.
pub(super) fn feed_cookies(headers: &HeaderMap, counts: impl Fn(&[u8]) -> bool, hasher: &mut Hasher) -> bool {
    let mut has_secret = false;
    for (name, value) in cookies::sent(headers).into_iter().filter(|(name, _)| counts(name)) {
        hasher.tag(b'c').field(name).field(value);
        has_secret = has_secret || is_secret(name, value);
    }
    has_secret
}

/// A tenant's name or a choice of theme is none.
fn is_secret(name: &[u8], value: &[u8]) -> bool {
    let name = String::from_utf8_lossy(name).to_ascii_lowercase();
    let is_named_so = SECRET_WORDS.iter().any(|word| name.contains(word));
    let names_somebody = NAMING_WORDS.iter().any(|word| name.contains(word));
    !value.trim_ascii().is_empty() && (is_named_so || (!names_somebody && looks_random(value)))
}

fn is_added_by_hop(name: &str) -> bool {
    name.split(['-', '_']).any(|word| HOP_WORDS.contains(&word))
}

pub(super) fn is_incidental(name: &HeaderName) -> bool {
    INCIDENTAL
        .into_iter()
        .chain(OF_PAYMENT.iter().map(HeaderName::as_str))
        .any(|end| name.as_str().ends_with(end))
}

/// A hop may join the lines of a list, or split them.
pub(super) fn items(value: &[u8]) -> impl Iterator<Item = &[u8]> {
    value.split(|byte| *byte == b',').map(<[u8]>::trim_ascii)
}
