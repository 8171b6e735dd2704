//! A buyer's request, from its connection to the guarded service of its path.

use std::{convert::Infallible, sync::Arc};

use axum::{extract::Request, response::Response};
use http::{Method, StatusCode, header::UPGRADE};
use metrics::Counter;
use tower::{Layer, ServiceExt, layer::layer_fn, service_fn, util::BoxCloneSyncService};
use x402_idempotency::{
    Idempotency,
    guard::Guard,
    headers::{PAYMENT_SIGNATURE, X_PAYMENT},
};

use crate::{
    app::headers::{Peer, admit},
    exchange::{Exchange, Upstream},
    failure::bad_request,
    free_run::free_run,
    lock,
    paths::{Paths, Rule, Table},
    paywall::Paywall,
    server::Connection,
};

type Service = BoxCloneSyncService<Request, Response, Infallible>;

pub(crate) struct Front {
    services: Table<Service>,
    paid: Counter,
    unpaid: Counter,
}

impl Front {
    pub(crate) fn new(paths: Paths, idempotency: &Idempotency, guard: Guard, upstream: Upstream) -> Self {
        let paywall = Arc::new(Paywall { guard, upstream: Arc::new(upstream) });
        let services = paths.0.map(|rule| match (rule.is_outcome_lookup(), rule.scope()) {
            (true, Some(scope)) => Service::new(idempotency.outcome_lookup().scope(scope)),
            (true, None) => Service::new(idempotency.outcome_lookup()),
            (false, _) => guarded(&paywall, &rule),
        });
        let count =
            |payment| metrics::counter!("x402_idempotency_proxy_requests_total", "payment" => payment);
        Self { services, paid: count("present"), unpaid: count("absent") }
    }

    pub(crate) async fn answer(
        &self,
        request: Request,
        peer: &Peer,
        connection: &Arc<Connection>,
    ) -> Response {
        let (mut head, body) = request.into_parts();
        if head.method == Method::CONNECT || admit(&mut head, peer).is_err() {
            return bad_request("Send a request for a path, with one valid `Host`.");
        }
        let mut request = Request::from_parts(head, body);
        let upgrade = request.headers().contains_key(UPGRADE).then(|| hyper::upgrade::on(&mut request));
        let is_paid = [PAYMENT_SIGNATURE, X_PAYMENT].iter().any(|name| request.headers().contains_key(name));
        (if is_paid { &self.paid } else { &self.unpaid }).increment(1);
        if is_paid && self.services.is_ambiguous(request.uri().path()) {
            return bad_request("This path can be read as two routes. Leave out `.`, `..`, `\\` and `%2F`.");
        }
        let failure = is_paid.then(|| Exchange::begin(&mut request));

        let Ok(mut response) = self.services.find(request.uri().path()).clone().oneshot(request).await;
        if let Some(failure) = failure.and_then(|failure| *lock(&failure)) {
            return failure.explain(response).await;
        }
        if let Some(buyer) = upgrade.filter(|_| response.status() == StatusCode::SWITCHING_PROTOCOLS) {
            connection.tunnel(buyer, hyper::upgrade::on(&mut response));
        }
        response
    }
}

fn guarded(paywall: &Arc<Paywall>, rule: &Rule) -> Service {
    let (seller, upstream) = (paywall.clone(), paywall.upstream.clone());
    let selling = service_fn(move |request| {
        let seller = seller.clone();
        async move { Ok(seller.answer(request).await) }
    });
    let running_free = service_fn(move |request| {
        let upstream = upstream.clone();
        async move { Ok(free_run(&upstream, request).await) }
    });
    // The handler is in the app, so the guard's checkpoint is never passed and nothing is staged.
    let layer = paywall.guard.protect_with(layer_fn(move |_checkpoint| selling.clone()), rule.route());
    Service::new(layer.layer(running_free))
}
