use std::time::{Duration, SystemTime};

use http::{HeaderMap, HeaderValue};
use reqwest::Url;
use serde::{Deserialize, Serialize};
use serde_json::json;
use x402_idempotency::{
    Authorization,
    headers::{PAYMENT_IDENTIFIER, PAYMENT_SIGNATURE, X_PAYMENT},
};
use x402_types::util::Base64Bytes;

/// A signed payment, with all that it takes to send it again and to look for it on the chain. It is
/// as good as money, so it has no `Debug`. Its fields are part of the stored format.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Payment {
    pub(crate) v1: bool,
    pub(crate) json: String,
    /// The token, which a v1 payment does not show.
    pub(crate) asset: String,
    /// Whether `json` holds the identifier. If not, a header carries it.
    pub(crate) holds_identifier: bool,
    /// Where the challenge came from.
    pub(crate) url: Url,
    /// Whether the request had headers that could put it in a seller's scope.
    pub(crate) had_credentials: bool,
    /// Seconds since the epoch, on the signer's clock.
    pub(crate) signed_at: u64,
    /// A hint until the payment is known to have settled.
    pub(crate) transaction: Option<String>,
}

impl Payment {
    pub(crate) fn is(&self, other: &Self) -> bool {
        self.json == other.json
    }

    pub(crate) fn signed_at(&self) -> Option<SystemTime> {
        SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(self.signed_at))
    }

    pub(crate) fn headers(&self, identifier: &str) -> HeaderMap {
        let mut headers =
            if self.holds_identifier { HeaderMap::new() } else { identifier_header(identifier) };
        let name = if self.v1 { X_PAYMENT } else { PAYMENT_SIGNATURE };
        headers.extend(secret(&Base64Bytes::encode(&self.json).to_string()).map(|value| (name, value)));
        headers
    }

    /// `None` for a payment of a form that no resolver could be asked about.
    pub(crate) fn authorization(&self) -> Option<Authorization> {
        let payment = serde_json::from_str(&self.json).ok()?;
        let authorization = Authorization::new(payment, json!({ "asset": self.asset })).ok()?;
        let authorization = authorization.with_pinned_at(self.signed_at()?);
        Some(match &self.transaction {
            Some(hash) => authorization.with_transaction(hash),
            None => authorization,
        })
    }

    /// Whether it expired more than `margin` before `now`. One that shows no expiry never has.
    pub(crate) fn has_expired(&self, now: SystemTime, margin: Duration) -> bool {
        let expiry = self.authorization().and_then(|authorization| authorization.expires_at());
        expiry.and_then(|expiry| now.duration_since(expiry).ok()).is_some_and(|since| since > margin)
    }
}

pub(crate) fn identifier_header(identifier: &str) -> HeaderMap {
    secret(identifier).map(|value| (PAYMENT_IDENTIFIER, value)).into_iter().collect()
}

/// A sensitive value is hidden from `Debug`, and stays out of HTTP/2's compression tables.
fn secret(text: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_str(text).ok()?;
    value.set_sensitive(true);
    Some(value)
}
