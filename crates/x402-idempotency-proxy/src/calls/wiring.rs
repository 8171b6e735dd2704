use std::{collections::HashMap, net::SocketAddr, sync::Mutex};

use http::HeaderMap;
use x402_idempotency::{Authorization, Receipt, ledger::search_form};

use crate::lock;

/// A buyer writes a network's name.
const MAX_NETWORKS: usize = 64;

/// Whether the app's paywall calls the proxy, as far as that has shown. A paywall picks its facilitator by network.
pub(crate) struct Wiring {
    pub(crate) listener: SocketAddr,
    /// The networks that it may go round the proxy on, each with the path that showed it. A receipt cannot prove that, so
    /// a payment on one is only [tried first](crate::trial).
    doubts: Mutex<HashMap<String, String>>,
}

impl Wiring {
    pub(crate) fn new(listener: SocketAddr) -> Self {
        Self { listener, doubts: Mutex::default() }
    }

    pub(crate) fn is_in_doubt(&self, network: &str) -> bool {
        lock(&self.doubts).contains_key(network)
    }

    /// A trial on this path has reached the proxy. Another path may have another paywall.
    pub(crate) fn note_trial(&self, network: &str, path: &str) {
        lock(&self.doubts).retain(|doubted, on| (doubted.as_str(), on.as_str()) != (network, path));
    }

    /// Looks at the response to `payment`, for which no call was seen.
    pub(crate) fn check(&self, payment: &Authorization, path: &str, response: &HeaderMap) {
        let Some(receipt) = Receipt::from_headers(response) else { return };
        // The app may pass on the receipt of something that it has bought.
        let payers = receipt.payer().zip(payment.payer());
        if payers.is_some_and(|(theirs, ours)| search_form(theirs) != search_form(ours)) {
            return;
        }
        let mut doubts = lock(&self.doubts);
        // A failure may also be the paywall's account of a call that the proxy could not take. And a scheme that the app
        // checks by itself has no transaction.
        if receipt.is_success() && receipt.transaction().is_some() && doubts.len() < MAX_NETWORKS {
            doubts.insert(payment.network().to_owned(), path.to_owned());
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
