use std::{
    net::SocketAddr,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use http::HeaderMap;
use x402_idempotency::Receipt;

/// Whether the app's paywall calls the proxy, as far as that has shown.
pub(crate) struct Wiring {
    listener: SocketAddr,
    is_bypassed: AtomicBool,
}

impl Wiring {
    pub(crate) fn new(listener: SocketAddr) -> Self {
        Self { listener, is_bypassed: AtomicBool::new(false) }
    }

    pub(crate) fn is_bypassed(&self) -> bool {
        self.is_bypassed.load(Relaxed)
    }

    pub(super) fn note_call(&self) {
        self.is_bypassed.store(false, Relaxed);
    }

    /// Looks at a response for which no settle call was seen.
    pub(crate) fn check(&self, response: &HeaderMap) {
        let Some(receipt) = Receipt::from_headers(response) else { return };
        // A failure may also be the paywall's account of a call that the proxy could not take.
        self.is_bypassed.fetch_or(receipt.is_success(), Relaxed);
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
