//! A buyer's request, from its connection to the guarded service of its path.

use std::{convert::Infallible, sync::Arc};

use axum::{extract::Request, response::Response};
use http::{
    Method, StatusCode,
    header::{ORIGIN, UPGRADE},
};
use metrics::Counter;
use tower::{Layer, ServiceExt, layer::layer_fn, service_fn, util::BoxCloneSyncService};
use x402_idempotency::{
    Idempotency, Refusal,
    guard::{AppFirst, Guard},
    headers::CACHE,
};

use crate::{
    app::headers::{Peer, admit, has_payment},
    cors,
    exchange::{Exchange, Upstream},
    failure::bad_request,
    free_run::free_run,
    mcp::{Intake, Mcp},
    paths::{Paths, Rule, Table},
    paywall::Paywall,
    server::Connection,
    trial::Unread,
};

type Service = BoxCloneSyncService<Request, Response, Infallible>;

pub(crate) struct Front {
    /// With what an MCP endpoint needs, for a path that is one.
    services: Table<(Service, Option<Intake>)>,
    mcp: Mcp,
    paid: Counter,
    unpaid: Counter,
}

impl Front {
    pub(crate) fn new(paths: Paths, idempotency: &Idempotency, guard: Guard, upstream: Upstream) -> Self {
        let paywall = Arc::new(Paywall { guard, upstream: Arc::new(upstream) });
        let services = paths.0.map(|rule| match (rule.is_outcome_lookup(), rule.scope()) {
            (true, Some(scope)) => (Service::new(idempotency.outcome_lookup().scope(scope)), None),
            (true, None) => (Service::new(idempotency.outcome_lookup()), None),
            (false, _) => (guarded(&paywall, &rule), rule.mcp()),
        });
        let count =
            |payment| metrics::counter!("x402_idempotency_proxy_requests_total", "payment" => payment);
        Self { services, mcp: Mcp::new(), paid: count("present"), unpaid: count("absent") }
    }

    pub(crate) async fn answer(
        self: &Arc<Self>,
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
        let (service, intake) = self.services.find(request.uri().path()).clone();
        let mut response = match intake.filter(|_| request.method() == Method::POST) {
            Some(intake) => {
                let front = self.clone();
                let guarded = move |request| async move { front.call(service, request).await };
                Box::pin(self.mcp.answer(request, intake, guarded)).await
            }
            None => self.call(service, request).await,
        };
        if let Some(buyer) = upgrade.filter(|_| response.status() == StatusCode::SWITCHING_PROTOCOLS) {
            connection.tunnel(buyer, hyper::upgrade::on(&mut response));
        }
        response
    }

    async fn call(&self, service: Service, mut request: Request) -> Response {
        let is_paid = has_payment(request.headers());
        (if is_paid { &self.paid } else { &self.unpaid }).increment(1);
        if is_paid && self.services.is_ambiguous(request.uri().path()) {
            return bad_request("This path can be read as two routes. Leave out `.`, `..`, `\\` and `%2F`.");
        }
        if !is_paid {
            let Ok(response) = service.oneshot(request).await;
            return response;
        }
        let (exchange, has_origin) = (Exchange::begin(&mut request), request.headers().contains_key(ORIGIN));
        request.extensions_mut().insert(AppFirst);
        let Ok(mut response) = service.oneshot(request).await;
        if let Some(failure) = exchange.failure() {
            return failure.explain(response).await;
        }
        let is_replay = response.headers().get(CACHE).is_some_and(|mark| mark == "HIT");
        if has_origin && (is_replay || response.extensions().get::<Refusal>().is_some()) {
            cors::apply(exchange.cors().await, response.headers_mut());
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
    let unread = rule.leaves_body_unread().then_some(Unread);
    Service::new(layer.layer(running_free).map_request(move |mut request: Request| {
        if let Some(unread) = unread.clone() {
            request.extensions_mut().insert(unread);
        }
        request
    }))
}
