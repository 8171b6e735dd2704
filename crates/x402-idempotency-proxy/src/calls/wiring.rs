use std::{collections::HashMap, net::SocketAddr, sync::Mutex};

use axum::extract::Request;
use http::HeaderMap;
use x402_idempotency::{Authorization, Receipt, ledger::search_form};

use crate::{lock, mcp::Relay};

/// A buyer writes a network's name.
const MAX_NETWORKS: usize = 64;

/// Whether the app's paywall calls the proxy, as far as that has shown. A paywall picks its facilitator by network.
pub(crate) struct Wiring {
    pub(crate) listener: SocketAddr,
    /// The networks that it may go round the proxy on, each with the route that showed it. A receipt cannot prove that, so
    /// a payment on one is only [tried first](crate::trial).
    doubts: Mutex<HashMap<String, Option<String>>>,
}

/// What one paywall is taken to stand before. `None` for a tool call, since the tools of one path can each have their own.
pub(crate) fn route_of(request: &Request) -> Option<String> {
    request
        .extensions()
        .get::<Relay>()
        .is_none()
        .then(|| format!("{} {}", request.method(), request.uri().path()))
}

impl Wiring {
    pub(crate) fn new(listener: SocketAddr) -> Self {
        Self { listener, doubts: Mutex::default() }
    }

    pub(crate) fn is_in_doubt(&self, network: &str) -> bool {
        lock(&self.doubts).contains_key(network)
    }

    /// A trial has cleared this route. Another may have another paywall.
    pub(crate) fn clear(&self, network: &str, route: &str) {
        lock(&self.doubts).retain(|doubted, on| (doubted.as_str(), on.as_deref()) != (network, Some(route)));
    }

    /// Looks at the response to `payment`, for which no call was seen.
    pub(crate) fn check(&self, payment: &Authorization, route: Option<&str>, response: &HeaderMap) {
        let Some(receipt) = Receipt::from_headers(response) else { return };
        // The app may pass on the receipt of something that it has bought.
        let payers = receipt.payer().zip(payment.payer());
        // Under v1 it has a short name.
        let network = receipt.as_json()["network"].as_str().filter(|name| name.contains(':'));
        if payers.is_some_and(|(theirs, ours)| search_form(theirs) != search_form(ours))
            || network.is_some_and(|theirs| theirs != payment.network())
        {
            return;
        }
        let mut doubts = lock(&self.doubts);
        // A failure may also be the paywall's account of a call that the proxy could not take. And a scheme that the app
        // checks by itself has no transaction.
        if receipt.is_success() && receipt.transaction().is_some() {
            if doubts.len() >= MAX_NETWORKS {
                doubts.clear();
            }
            doubts.insert(payment.network().to_owned(), route.map(String::from));
        }
        drop(doubts);
        metrics::counter!("x402_idempotency_proxy_bypasses_total").increment(1);
        tracing::error!(
            transaction = ?receipt.transaction(),
            payer = ?receipt.payer(),
            "the app answered with a receipt, and the proxy saw no settle call, so buyers can be charged twice; \
             set the facilitator URL of the app's paywall to http://{}",
            self.listener
        );
    }
}
