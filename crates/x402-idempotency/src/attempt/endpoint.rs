use std::{
    convert::Infallible,
    sync::{Arc, Once, atomic::Ordering},
};

use axum::{extract::Request, response::Response};
use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use tower::util::BoxCloneSyncService;

use crate::{
    base::BufferedBody,
    engine::{Context, GuardCore, Kept},
    fingerprint::Caller,
    ledger::Sale,
    protocol::{Authorization, InvalidPayment, Receipt},
    record::{Origin, ResponseHead, Retention},
    route::RouteSettings,
};

/// A route's settings, and what it runs on.
pub(crate) struct Endpoint {
    pub(crate) context: Arc<Context>,
    pub(crate) route: RouteSettings,
    pub(crate) mode: Mode,
    pub(super) unproven_warning: Once,
}

pub(crate) enum Mode {
    Plain,
    Guarded(Protection),
}

/// What a guarded route has that a plain one lacks.
pub(crate) struct Protection {
    pub(crate) guard: Arc<GuardCore>,
    /// The way round the paywall, for free runs.
    pub(crate) handler: BoxCloneSyncService<Request, Response, Infallible>,
}

impl Endpoint {
    pub(crate) fn new(context: Arc<Context>, mut route: RouteSettings, mode: Mode) -> Arc<Self> {
        route.retry.guarded = matches!(mode, Mode::Guarded(_));
        context.limits.expect_responses_of(route.max_response_bytes);
        context.has_scoped_route.fetch_or(route.scope.is_some(), Ordering::Relaxed);
        Arc::new(Self { context, route, mode, unproven_warning: Once::new() })
    }

    pub(crate) fn retention(&self) -> Retention {
        let record = self.context.settings.record_ttl;
        Retention { record, response: self.route.response_ttl.min(record) }
    }

    /// Only a guarded route can make a response again, so only it watches for the delivery.
    pub(super) fn keep(&self, response: Bytes) -> Kept {
        match self.mode {
            Mode::Plain => Kept::Delivered(response),
            Mode::Guarded(_) => Kept::Response(response),
        }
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

    /// Books a payment that an optional route let through, if `receipt` says that it settled.
    pub(super) fn book_unidentified(
        &self,
        origin: Origin,
        paid: Result<Authorization, InvalidPayment>,
        receipt: &Receipt,
        status: Option<StatusCode>,
    ) {
        if let (Ok(paid), true) = (paid, receipt.is_success()) {
            let sale = origin.sale(&self.context.settings.namespace, self.context.now(), &paid, receipt);
            self.context.book_unrecorded(Sale { status: status.map(u16::from), ..sale });
        }
    }

    pub(super) fn warn_of_unstored(&self) {
        self.route.unstored_warning.call_once(|| {
            tracing::warn!(
                "a paid response was sent without being stored, so it cannot be replayed; to store it, raise the \
                 route's `max_response_bytes`, or add a body store and see the route's `max_body_store_bytes`"
            );
        });
    }
}
