use std::sync::{Arc, atomic::Ordering};

use bytes::Bytes;
use http::{HeaderMap, StatusCode, request::Parts};

use super::{
    context::Context,
    guard::GuardCore,
    lease::Kept,
    route::{RouteSettings, Unidentified},
};
use crate::{
    base::{BufferedBody, Key},
    payment::{Identifier, InvalidPayment, Payment},
    purchase::{Caller, Charged, Origin, ResponseHead, Retention, RetryOptions, Sale},
    x402::{Authorization, Receipt},
};

/// A route's settings, and what it runs on.
#[derive(derive_more::Debug)]
#[debug("Endpoint {{ .. }}")]
pub(crate) struct Endpoint {
    pub(crate) context: Arc<Context>,
    pub(crate) route: RouteSettings,
    /// `None` on a plain route.
    pub(crate) guard: Option<Arc<GuardCore>>,
}

impl Endpoint {
    pub(crate) fn new(
        context: Arc<Context>,
        mut route: RouteSettings,
        guard: Option<Arc<GuardCore>>,
    ) -> Arc<Self> {
        let constants = context.settings.constants;
        route.retry =
            RetryOptions { guarded: guard.is_some(), pauses: constants.free_run_pauses, ..route.retry };
        route.line.max_places = constants.identical_purchases;
        context.limits.expect_responses_of(route.max_response_bytes);
        context.has_scoped_route.fetch_or(route.scope.is_some(), Ordering::Relaxed);
        Arc::new(Self { context, route, guard })
    }

    pub(crate) fn unidentified(&self) -> Unidentified {
        self.route.unidentified.unwrap_or(if self.guard.is_some() {
            Unidentified::Protected
        } else {
            Unidentified::Refused
        })
    }

    pub(crate) fn scope(&self, head: &Parts) -> Option<String> {
        self.route.scope.as_ref().and_then(|scope| scope(head))
    }

    /// The key of the purchase that a request names.
    pub(crate) fn key_of(&self, identifier: &Identifier, head: &Parts) -> Key {
        identifier.key(&self.context.settings.namespace, self.scope(head).as_deref())
    }

    /// Where the purchase that a request names stands, for a refusal that has not read its record.
    pub(crate) async fn charged(
        &self,
        identifier: &Identifier,
        head: &Parts,
        payment: Option<&Payment>,
    ) -> Charged {
        let key = self.key_of(identifier, head);
        self.context.charged_to(&key, payment.and_then(|payment| payment.payer.as_deref())).await
    }

    pub(crate) fn retention(&self) -> Retention {
        let record = self.context.settings.record_ttl;
        Retention { record, response: self.route.response_ttl.min(record) }
    }

    /// Only a guarded route can make a response again, so only it watches for the delivery.
    pub(super) fn keep(&self, response: Bytes) -> Kept {
        if self.guard.is_some() { Kept::Response(response) } else { Kept::Delivered(response) }
    }

    /// A paid response as it is stored.
    pub(super) fn encode(
        &self,
        status: StatusCode,
        headers: &HeaderMap,
        body: &BufferedBody,
        caller: &Caller,
    ) -> Bytes {
        let (trailers, filter, made_at) = (body.trailers.as_deref(), &self.route.filter, self.context.now());
        ResponseHead { status, headers, trailers, filter, caller, made_at }.encode(&body.data)
    }

    /// Books a payment that has no record, if `receipt` says that it settled.
    pub(super) fn book_unidentified(
        &self,
        origin: Origin,
        paid: Result<Authorization, InvalidPayment>,
        receipt: &Receipt,
        complete: impl FnOnce(Sale) -> Sale,
    ) {
        if let (Ok(paid), true) = (paid, receipt.is_success()) {
            let sale = origin.sale(&self.context.settings.namespace, self.context.now(), &paid, receipt);
            self.context.book_unrecorded(complete(sale));
        }
    }

    pub(super) fn warn_of_unstored(&self) {
        self.route.warnings.unstored.call_once(|| {
            tracing::warn!(
                "a paid response was sent without being stored, so it cannot be replayed; to store it, raise the \
                 route's `max_response_bytes`, or add a body store and see the route's `max_body_store_bytes`"
            );
        });
    }
}
