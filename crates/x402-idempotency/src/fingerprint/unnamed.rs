//! The keys and the fingerprint of a request with no identifier. They are part of the stored format.

use http::{HeaderName, header, request::Parts, uri::Authority};

use super::parts::{FingerprintSettings, Part, Subject};
use crate::{
    base::{Domain, Hasher, Key},
    protocol::{Payment, lower_hex},
};

/// Users can share a wallet, and these tell them apart where no scope does.
const CREDENTIALS: [HeaderName; 3] =
    [header::COOKIE, HeaderName::from_static("x-api-key"), HeaderName::from_static("x-auth-token")];

pub(crate) struct Unnamed {
    /// A digest of all that must match and is not a part of the fingerprint, which it salts.
    pub(crate) salt: String,
    pub(crate) settings: FingerprintSettings,
    pub(crate) has_key: bool,
}

impl Unnamed {
    /// The subject's salt is not used. `key` is the request's `Idempotency-Key`.
    pub(crate) fn new(
        subject: &Subject<'_>,
        namespace: &str,
        scope: Option<&str>,
        key: Option<&str>,
    ) -> Self {
        let mut settings = subject.settings.clone();
        let mut hasher = Hasher::new(Domain::Likeness);
        hasher.field(namespace).tag(scope.is_some().into()).field(scope.unwrap_or_default());
        let credentials = CREDENTIALS.into_iter().filter(|_| scope.is_none());
        if let Some(key) = key {
            // Another user's key is a conflict. As another purchase, a cookie that changed would pay twice.
            settings.headers.extend(credentials);
            hasher.tag(1).field(key);
        } else {
            // Nothing else tells two such requests apart, so no other part can be left out.
            settings.left_out = vec![Part::Amount];
            let fingerprint = Subject { settings: &settings, salt: "", ..*subject }.fingerprint();
            hasher.tag(0).field(fingerprint.0).field(host(subject.head));
            credentials.for_each(|name| add_header(&mut hasher, subject.head, &name));
        }
        Self { salt: hex::encode(hasher.finish()), settings, has_key: key.is_some() }
    }

    /// The purchase that this request's `Idempotency-Key` names for a payer.
    pub(crate) fn keyed_purchase(&self, payer: &str) -> Key {
        self.of_payer(Domain::Keyed, payer)
    }

    /// Where a payer's purchases of this very request are listed.
    pub(crate) fn line(&self, payer: &str) -> Key {
        self.of_payer(Domain::Line, payer)
    }

    /// The purchase that an authorization names by itself. A v1 header does not show all that it spends.
    pub(crate) fn own_purchase(namespace: &str, payment: &Payment<'_>) -> Key {
        let authorization = payment.spend().map_or_else(|_| payment.digest(), |spend| *spend.key.as_bytes());
        Key::from_bytes(Hasher::new(Domain::Unnamed).field(namespace).field(authorization).finish())
    }

    fn of_payer(&self, domain: Domain, payer: &str) -> Key {
        Key::from_bytes(Hasher::new(domain).field(&self.salt).field(&*lower_hex(payer)).finish())
    }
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
