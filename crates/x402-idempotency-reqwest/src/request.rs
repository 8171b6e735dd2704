//! What makes two requests the same.

use http::header::{CONTENT_TYPE, RANGE};
use reqwest::{Request, Url};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use x402_idempotency::headers::{PAYMENT_IDENTIFIER, PAYMENT_SIGNATURE, X_PAYMENT};

use crate::Error;

/// The method, URL and content of a request. Credentials are left out, since a token can be renewed
/// between two tries. What is hashed here is part of the stored format.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Fingerprint {
    pub(crate) method: String,
    pub(crate) url: Url,
    content: [u8; 32],
}

impl Fingerprint {
    pub(crate) fn of(request: &Request) -> Result<Self, Error> {
        let body =
            request.body().map_or(Some(&[][..]), |body| body.as_bytes()).ok_or(Error::StreamingBody)?;
        let mut content = Sha256::new_with_prefix("JC");
        for name in [CONTENT_TYPE, RANGE] {
            // No header value holds a line feed or a zero.
            for value in request.headers().get_all(name) {
                content.update(value);
                content.update("\n");
            }
            content.update([0]);
        }
        content.update(body);
        let mut url = request.url().clone();
        url.set_fragment(None);
        Ok(Self { method: request.method().to_string(), url, content: content.finalize().into() })
    }

    /// Names the first part that differs.
    pub(crate) fn difference(&self, other: &Self) -> Option<&'static str> {
        [
            ("method", self.method != other.method),
            ("URL", self.url != other.url),
            ("content", self.content != other.content),
        ]
        .into_iter()
        .find_map(|(part, differs)| differs.then_some(part))
    }
}

pub(crate) fn has_own_payment(request: &Request) -> bool {
    [PAYMENT_SIGNATURE, X_PAYMENT, PAYMENT_IDENTIFIER].iter().any(|name| request.headers().contains_key(name))
}

/// The headers by which a seller could tell one buyer from another.
pub(crate) fn credentials(request: &Request) -> http::HeaderMap {
    let is_about_content =
        |name: &str| ["accept", "content-", "if-", "range"].iter().any(|start| name.starts_with(start));
    let headers = request.headers().iter().filter(|(name, _)| !is_about_content(name.as_str()));
    headers.map(|(name, value)| (name.clone(), value.clone())).collect()
}
