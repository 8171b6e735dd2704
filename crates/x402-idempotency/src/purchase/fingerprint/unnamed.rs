//! The keys and the fingerprint of a request with no identifier. They are part of the stored format.

use http::{HeaderName, header, request::Parts, uri::Authority};

use super::parts::{FingerprintSettings, Part, Subject};
use crate::{
    base::{Domain, Hasher, Key},
    payment::{Payment, lower_hex},
};

/// Up to version 3 of a record, these helped to find a purchase, or were listed in a keyed one's fingerprint.
pub(crate) const FORMER_CREDENTIALS: [HeaderName; 3] =
    [header::COOKIE, HeaderName::from_static("x-api-key"), HeaderName::from_static("x-auth-token")];

pub(crate) struct Unnamed {
    /// A digest of all that finds the purchase, apart from its payer. It salts the fingerprint.
    pub(crate) salt: String,
    /// What that was up to version 3 of a record. `None` for a request with a key, whose salt is the same.
    pub(crate) former_salt: Option<String>,
}

impl Unnamed {
    /// The subject's salt is not used. `key` is the request's `Idempotency-Key`.
    pub(crate) fn new(
        subject: &Subject<'_>,
        namespace: &str,
        scope: Option<&str>,
        key: Option<&str>,
    ) -> Self {
        let salt = |rest: &dyn Fn(&mut Hasher)| {
            let mut hasher = Hasher::new(Domain::Likeness);
            rest(hasher.field(namespace).tag(scope.is_some().into()).field(scope.unwrap_or_default()));
            hex::encode(hasher.finish())
        };
        if let Some(key) = key {
            return Self { salt: salt(&|hasher| _ = hasher.tag(1).field(key)), former_salt: None };
        }
        let (subject, host) = (Subject { salt: "", ..*subject }, host(subject.head));
        let former = salt(&|hasher| {
            let settings = FingerprintSettings { left_out: vec![Part::Amount], ..subject.settings.clone() };
            hasher.tag(0).field(Subject { settings: &settings, ..subject }.fingerprint().0).field(&host);
            if scope.is_none() {
                FORMER_CREDENTIALS.iter().for_each(|name| add_header(hasher, subject.head, name));
            }
        });
        Self {
            salt: salt(&|hasher| _ = hasher.tag(2).field(subject.goods()).field(&host)),
            former_salt: Some(former),
        }
    }

    pub(crate) fn has_key(&self) -> bool {
        self.former_salt.is_none()
    }

    /// The purchase that this request's `Idempotency-Key` names for a payer.
    pub(crate) fn keyed_purchase(&self, payer: &str) -> Key {
        of_payer(Domain::Keyed, &self.salt, payer)
    }

    /// Where a payer's purchases of this very request are listed.
    pub(crate) fn line(&self, payer: &str) -> Key {
        of_payer(Domain::Line, &self.salt, payer)
    }

    /// Where those up to version 3 are listed.
    pub(crate) fn former_line(&self, payer: &str) -> Option<Key> {
        self.former_salt.as_ref().map(|salt| of_payer(Domain::Line, salt, payer))
    }

    /// The purchase that an authorization names by itself. A v1 header does not show all that it spends.
    pub(crate) fn own_purchase(namespace: &str, payment: &Payment) -> Key {
        let authorization = payment.spend.map_or_else(|_| payment.digest, |spend| *spend.key.as_bytes());
        Key::from_bytes(Hasher::new(Domain::Unnamed).field(namespace).field(authorization).finish())
    }
}

fn of_payer(domain: Domain, salt: &str, payer: &str) -> Key {
    Key::from_bytes(Hasher::new(domain).field(salt).field(&*lower_hex(payer)).finish())
}

/// With no port, since replicas can differ in that.
fn host(head: &Parts) -> String {
    let given = head.headers.get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let host = head.uri.host().or(given.as_ref().map(Authority::host));
    host.unwrap_or_default().trim_end_matches('.').to_ascii_lowercase()
}

/// Cookies come in any order, and over HTTP/2 in several headers.
fn add_header(hasher: &mut Hasher, head: &Parts, name: &HeaderName) {
    let values = head.headers.get_all(name).iter().map(|value| value.as_bytes());
    let items = values.flat_map(|value| value.split(|byte| *byte == b';' && name == header::COOKIE));
    let mut items: Vec<_> = items.map(<[u8]>::trim_ascii).filter(|item| !item.is_empty()).collect();
    // By name alone: of two cookies with one name, an app reads the first.
    items.sort_by_key(|item| item.split(|byte| *byte == b'=').next().filter(|_| name == header::COOKIE));
    items.into_iter().for_each(|item| _ = hasher.tag(1).field(item));
    hasher.tag(0);
}
