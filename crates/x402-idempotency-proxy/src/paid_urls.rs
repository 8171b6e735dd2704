//! Which URLs have a paywall. The receipt of a payment that passes counts only there, since nothing else has checked the
//! payment, and an app may relay another's receipt.

use std::sync::Arc;

use axum::extract::Request;
use http::{Method, Uri, header::CONTENT_LENGTH};
use x402_idempotency::{
    guard::Outcome,
    headers::{PAYMENT_SIGNATURE, X_PAYMENT},
    mpp::Credential,
};

use crate::{
    app::{App, RequestCopy},
    recent::{Hashed, Recent},
};

#[derive(Default)]
pub(crate) struct PaidUrls(Recent<()>);

impl PaidUrls {
    pub(crate) fn url(&self, method: &Method, uri: &Uri) -> Hashed {
        self.0.key((method, uri.path(), uri.query()))
    }

    /// Learns from the app's answer to a request with no payment.
    pub(crate) fn note(&self, url: Hashed, outcome: &Outcome) {
        if matches!(outcome, Outcome::Challenge(_)) {
            self.0.insert(url, ());
        }
    }

    /// Whether the paid request that this is a `copy` of has passed a paywall. Its challenge may have come from another replica, and
    /// then `app` is asked for one.
    pub(crate) async fn has_paywall(&self, copy: RequestCopy, app: &Arc<App>) -> bool {
        let url = self.url(&copy.head.method, &copy.head.uri);
        if self.0.get(url).is_some() {
            return true;
        }
        let (body, mut head) = (copy.body(), copy.head);
        for name in [PAYMENT_SIGNATURE, X_PAYMENT, CONTENT_LENGTH] {
            head.headers.remove(name);
        }
        Credential::remove(&mut head.headers);
        let outcome = app.pass(Request::from_parts(head, body.unwrap_or_default())).await;
        self.note(url, &outcome);
        // With no answer nothing is known, and a sale that is missing is worse.
        matches!(outcome, Outcome::Challenge(_) | Outcome::NoAnswer(_))
    }
}
