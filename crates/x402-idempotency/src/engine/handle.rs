use crate::base::{Key, Signals};

/// The purchase that a handler is serving.
///
/// A handler can run for a payment that then fails, and more than once for one purchase. So a side effect that
/// must follow money belongs in the [fulfilment hook](crate::IdempotencyBuilder::fulfil). The handler can leave a
/// pending order for it under the purchase's [`key`](Self::key).
///
/// ```
/// use x402_idempotency::Purchase;
///
/// async fn order(purchase: Purchase) -> String {
///     format!("order {} for {:?}", purchase.key(), purchase.payer())
/// }
/// # let _: axum::routing::MethodRouter = axum::routing::post(order);
/// ```
///
/// Extract `Option<Purchase>` on an [optional](crate::Route::optional) route, or one that takes requests with no payment.
/// There the bare extractor answers 500.
#[derive(Clone, Debug)]
pub struct Purchase {
    pub(crate) key: Key,
    pub(crate) payer: Option<String>,
    pub(crate) signals: Signals,
}

impl Purchase {
    /// The same for every run of this purchase, on every replica. It is safe to log and to store.
    ///
    /// A key recurs after [`record_ttl`](crate::IdempotencyBuilder::record_ttl), and after a release
    /// it can name another request. It does not show that the purchase is paid.
    pub fn key(&self) -> Key {
        self.key
    }

    /// Who pays, as the facilitator verified it. A plain route has only the address in the payment,
    /// which the paywall checks before the handler runs, and has that only on EVM chains.
    pub fn payer(&self) -> Option<&str> {
        self.payer.as_deref()
    }

    /// Says that the response is not what was paid for, although its status says so: a stream that has to
    /// end in an error event, for one. Call it before the body ends.
    ///
    /// The response is still sent, but it is never replayed, and the purchase stays owed. A retry gets a
    /// free run on a guarded route, and 410 with the receipt on a plain one. A free run that is marked before
    /// its first byte does not count against [`max_free_runs`](crate::Route::max_free_runs).
    pub fn mark_failed(&self) {
        self.signals.fail();
    }
}
