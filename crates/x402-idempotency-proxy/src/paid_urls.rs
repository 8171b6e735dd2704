//! Which URLs have a paywall. The receipt of a payment that passes counts only there, since nothing else has checked the
//! payment, and an app may relay another's receipt.

use std::{
    collections::HashSet,
    hash::{BuildHasher, RandomState},
    sync::Mutex,
};

use axum::{body::Body, extract::Request};
use http::{Method, Uri, header::CONTENT_LENGTH, request::Parts};
use x402_idempotency::{
    guard::Outcome,
    headers::{PAYMENT_SIGNATURE, X_PAYMENT},
};

use crate::{app::App, lock::lock};

const MAX_URLS: usize = 65_536;

#[derive(Default)]
pub(crate) struct PaidUrls {
    challenged: Mutex<HashSet<Url>>,
    hasher: RandomState,
}

/// A method, a path and a query.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Url(u64);

impl PaidUrls {
    pub(crate) fn url(&self, method: &Method, uri: &Uri) -> Url {
        Url(self.hasher.hash_one((method, uri.path(), uri.query())))
    }

    /// Learns from the app's answer to a request with no payment.
    pub(crate) fn note(&self, url: Url, outcome: &Outcome) {
        if matches!(outcome, Outcome::Challenge(_)) {
            let mut challenged = lock(&self.challenged);
            if challenged.len() >= MAX_URLS {
                challenged.clear();
            }
            challenged.insert(url);
        }
    }

    /// Whether the paid request with this `head` has passed a paywall. Its challenge may have come from another replica, and
    /// then `app` is asked for one.
    pub(crate) async fn has_paywall(&self, mut head: Parts, app: &App) -> bool {
        let url = self.url(&head.method, &head.uri);
        if lock(&self.challenged).contains(&url) {
            return true;
        }
        for name in [PAYMENT_SIGNATURE, X_PAYMENT, CONTENT_LENGTH] {
            head.headers.remove(name);
        }
        let outcome = app.pass(Request::from_parts(head, Body::empty())).await;
        self.note(url, &outcome);
        // With no answer nothing is known, and a sale that is missing is worse.
        matches!(outcome, Outcome::Challenge(_) | Outcome::NoAnswer(_))
    }
}
