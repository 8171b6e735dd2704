//! A buyer's request, from its connection to the guarded service of its path.

use std::{sync::Arc, time::Duration};

use axum::{
    extract::Request,
    response::{IntoResponse, Response},
};
use http::{HeaderValue, Method, StatusCode, header::UPGRADE};
use metrics::Counter;
use serde_json::Value;
use tower::ServiceExt;
use x402_idempotency::{
    Idempotency, OutcomeLookup,
    guard::{GuardedRoute, Problem, Served, Source},
};

use crate::{
    app::{Peer, admit},
    check,
    cors::{self, Origins, Preflight},
    exchange::{Exchange, Upstream},
    mcp::{Mcp, Relay, is_sse_message},
    paths::{Paths, Rule, Table},
    server::{Connection, MayBePaid},
    trial::has_payment,
};

pub(crate) struct Front {
    targets: Table<Target>,
    upstream: Arc<Upstream>,
    mcp: Mcp,
    origins: Origins,
    paid: Counter,
    unpaid: Counter,
}

enum Target {
    Lookup(OutcomeLookup),
    /// The second is for a message of MCP over HTTP+SSE, which shows by its address.
    App(Arc<AppPath>, Arc<AppPath>),
}

struct AppPath {
    route: GuardedRoute,
    rule: Rule,
}

impl Front {
    /// `timeout` is how long the app may be silent.
    pub(crate) fn new(
        paths: Paths,
        idempotency: &Idempotency,
        upstream: Arc<Upstream>,
        timeout: Duration,
    ) -> Self {
        let path = |rule: Rule| Arc::new(AppPath { route: upstream.guard.route(rule.route(timeout)), rule });
        let targets = paths.0.map(|rule| match rule.is_outcome_lookup() {
            true => Target::Lookup(
                rule.scope().into_iter().fold(idempotency.outcome_lookup(), OutcomeLookup::scope),
            ),
            false => Target::App(path(rule.clone()), path(rule.mcp_by_default())),
        });
        let count =
            |payment| metrics::counter!("x402_idempotency_proxy_requests_total", "payment" => payment);
        Self {
            targets,
            upstream,
            mcp: Mcp::new(),
            origins: Origins::default(),
            paid: count("present"),
            unpaid: count("absent"),
        }
    }

    pub(crate) async fn answer(
        self: &Arc<Self>,
        request: Request,
        peer: &Peer,
        connection: &Arc<Connection>,
    ) -> Response {
        let (mut head, body) = request.into_parts();
        if head.method == Method::CONNECT || admit(&mut head, peer).is_err() {
            return Problem::malformed_request("Send a request for a path, with one valid `Host`.")
                .into_response();
        }
        let mut request = Request::from_parts(head, body);
        let upgrade = request.headers().contains_key(UPGRADE).then(|| hyper::upgrade::on(&mut request));
        let mark = request.headers_mut().remove(check::MARK);
        let checked = mark
            .as_ref()
            .and_then(|kind| serde_json::from_slice(kind.as_bytes()).ok().filter(Value::is_object));
        let mut response = match self.targets.find(request.uri().path()) {
            _ if let Some(kind) = &checked => {
                self.unpaid.increment(1);
                Box::pin(check::answer(&self.upstream, kind, request)).await
            }
            Target::Lookup(lookup) => {
                self.unpaid.increment(1);
                lookup.clone().oneshot(request).await.into_response()
            }
            Target::App(usual, over_sse) => {
                let path = if is_sse_message(&request) { over_sse } else { usual };
                if path.rule.is_mcp() && request.method() == Method::POST {
                    let (front, own) = (self.clone(), path.clone());
                    let guarded = move |request| async move { front.call(&own, request).await };
                    Box::pin(self.mcp.answer(&path.route, request, guarded)).await
                } else {
                    self.call(path, request).await
                }
            }
        };
        if mark.is_some() {
            response.headers_mut().insert(check::MARK, HeaderValue::from_static("proxy"));
        }
        if let Some(buyer) = upgrade.filter(|_| response.status() == StatusCode::SWITCHING_PROTOCOLS) {
            connection.tunnel(buyer, hyper::upgrade::on(&mut response));
        }
        response
    }

    async fn call(&self, path: &AppPath, mut request: Request) -> Response {
        let call = request.extensions().get::<Relay>().map(|relay| relay.call.clone());
        let (app, preflight) = (&self.upstream.app, Preflight::of(&request));
        if call.is_none() && !has_payment(request.headers()) {
            self.unpaid.increment(1);
            let url = self.upstream.paid_urls.url(request.method(), request.uri());
            let outcome = app.pass(request).await;
            self.upstream.paid_urls.note(url, &outcome);
            let answer = path.route.pass(outcome).await;
            let is_from_app = answer.is_ok();
            let mut response = answer.into_response();
            match &preflight {
                Some(preflight) if is_from_app => self.origins.note(preflight, response.headers()),
                Some(preflight) => {
                    cors::apply(self.origins.known(preflight).unwrap_or_default(), response.headers_mut())
                }
                None => {}
            }
            return response;
        }
        self.paid.increment(1);
        let exchange = Exchange::begin(self.upstream.clone(), path.rule.leaves_body_unread(), &mut request);
        let answer = match self.targets.is_ambiguous(request.uri().path()) {
            true => Err(Problem::malformed_request(
                "This path can be read as two routes. Leave out `.`, `..`, `\\` and `%2F`.",
            )),
            false => path.route.serve(request, call.as_ref(), exchange.clone()).await,
        };
        let is_paid_for = answer.as_ref().is_ok_and(Served::is_paid_for);
        let source = answer.as_ref().ok().map(|served| served.source);
        let mut response = match (answer, call) {
            // Over HTTP+SSE a client reads a response only if its status is an error.
            (Err(problem), Some(call)) if !exchange.is_over_sse => problem.into_tool_error(&call),
            (answer, _) => answer.into_response(),
        };
        if let Some(preflight) = preflight.filter(|_| matches!(source, None | Some(Source::Replayed))) {
            let mut apps = exchange.cors().await;
            // A stored response is shown on no weaker word than the app's answer to this very request.
            if apps.is_empty() && (source.is_none() || !exchange.has_visited()) {
                apps = self.origins.ask(&preflight, app).await;
            }
            cors::apply(apps, response.headers_mut());
        }
        if is_paid_for {
            response.extensions_mut().insert(MayBePaid);
        }
        response
    }
}
