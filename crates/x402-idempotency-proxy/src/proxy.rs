use std::{
    net::{SocketAddr, UdpSocket},
    sync::Arc,
    time::Duration,
};

use http::Uri;
use tokio::{
    net::{TcpListener, lookup_host},
    time::timeout,
};
use tokio_util::sync::CancellationToken;
use x402_idempotency::{Idempotency, Resolver, guard::Guard};

use crate::{
    app::{App, Peer},
    calls::{InnerListener, RenderMetrics, Switchboard, Wiring},
    error::SetupError,
    exchange::Upstream,
    facilitator::{Facilitator, Facilitators, Guarded},
    front::Front,
    paths::Paths,
    server::Server,
};

const LONGEST_TIMEOUT: Duration = Duration::from_secs(30 * 24 * 60 * 60);
const MOST_CONNECTIONS: usize = 1_000_000;

/// A proxy in front of one instance of an app.
#[derive(derive_more::Debug)]
#[debug("Proxy {{ upstream: {origin:?}, limits: {limits:?}, .. }}")]
#[must_use]
pub struct Proxy {
    origin: Uri,
    facilitators: Facilitators,
    paths: Paths,
    limits: Limits,
    trusts_forwarded: bool,
    may_expose: bool,
    metrics: Option<RenderMetrics>,
}

/// Timeouts and limits on connections. Start from `Limits::default()`.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Limits {
    /// How long the app may be silent before its response begins; 60 seconds by default. Past it the buyer
    /// gets 504. It starts anew with each part of an upload, and after each call to the facilitator.
    pub upstream_timeout: Duration,
    /// How long a connection may wait for a request's head; 75 seconds by default. Keep it above the time
    /// for which a load balancer in front keeps idle connections.
    pub header_timeout: Duration,
    /// How long a buyer's connection may move no byte, whatever it is waiting for; 5 minutes by default.
    pub idle_timeout: Duration,
    /// How long a shutdown waits for requests; 25 seconds by default. A purchase that is cut short is
    /// recovered as after a crash.
    pub drain_timeout: Duration,
    /// How many buyers' connections, requests over HTTP/2 and payments are served at once; 4,096 of each
    /// by default. Each can take four open files.
    pub max_connections: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            upstream_timeout: Duration::from_secs(60),
            header_timeout: Duration::from_secs(75),
            idle_timeout: Duration::from_secs(5 * 60),
            drain_timeout: Duration::from_secs(25),
            max_connections: 4096,
        }
    }
}

impl Proxy {
    /// `upstream` is where the app listens, such as `http://127.0.0.1:3000`. It need not be up yet.
    pub fn new(upstream: &str, facilitator: Facilitator) -> Result<Self, SetupError> {
        Ok(Self {
            origin: App::origin(upstream)?,
            facilitators: Facilitators::new(facilitator),
            paths: Paths::default(),
            limits: Limits::default(),
            trusts_forwarded: false,
            may_expose: false,
            metrics: None,
        })
    }

    /// Adds a facilitator after the others. The inner listener stands for all of them.
    ///
    /// A call goes to the first whose `/supported` lists its version, scheme and network, or else to the first with
    /// a pattern that matches, or else to the first of all. It never goes to another because that one is down.
    /// None of them then gets the paywall's headers, so give each its own credentials.
    pub fn add_facilitator(mut self, facilitator: Facilitator) -> Self {
        self.facilitators.push(facilitator);
        self
    }

    /// Settings by path. By default every path takes any buyer.
    pub fn paths(self, paths: Paths) -> Self {
        Self { paths, ..self }
    }

    /// Timeouts and limits on connections.
    pub fn limits(self, limits: Limits) -> Result<Self, SetupError> {
        let Limits { upstream_timeout, header_timeout, idle_timeout, drain_timeout, max_connections } =
            limits;
        let timeouts = [upstream_timeout, header_timeout, idle_timeout, drain_timeout];
        Err(SetupError::Limit(if timeouts.iter().any(|it| it.is_zero() || *it > LONGEST_TIMEOUT) {
            "a timeout must be more than zero, and at most 30 days"
        } else if idle_timeout <= upstream_timeout {
            "the idle timeout must be longer than the upstream timeout, or buyers are cut off as they wait"
        } else if !(1..=MOST_CONNECTIONS).contains(&max_connections) {
            "the limit on connections must be from 1 to 1,000,000"
        } else {
            return Ok(Self { limits, ..self });
        }))
    }

    /// Whether to keep the `X-Forwarded-*` headers that a request comes with. By default they are replaced.
    /// Keep them only behind a load balancer that sets them, since a buyer can write anything there.
    pub fn trust_forwarded(self, trusts_forwarded: bool) -> Self {
        Self { trusts_forwarded, ..self }
    }

    /// Whether the inner listener may be on another address than loopback, as an app in another container
    /// needs. A buyer that reaches it can settle its own payment under terms of its choice.
    pub fn expose_inner_listener(self, may_expose: bool) -> Self {
        Self { may_expose, ..self }
    }

    /// Answers `GET /metrics` on the inner listener with what `render` returns, in Prometheus' text format.
    pub fn metrics(self, render: impl Fn() -> String + Send + Sync + 'static) -> Self {
        Self { metrics: Some(Box::new(render)), ..self }
    }

    /// Says whether [`serve`](Self::serve) would take `inner` for its inner listener.
    pub fn check_inner_listener(&self, inner: &TcpListener) -> Result<SocketAddr, SetupError> {
        let is_allowed = |address: &SocketAddr| self.may_expose || address.ip().to_canonical().is_loopback();
        inner.local_addr().ok().filter(is_allowed).ok_or(SetupError::Exposed)
    }

    /// Refuses an app or a facilitator that is one of the proxy's own listeners.
    async fn check_for_loops(&self, outer: &TcpListener, inner: &TcpListener) -> Result<(), SetupError> {
        let own: Vec<_> = [outer, inner].iter().flat_map(|listener| listener.local_addr()).collect();
        let app = (self.origin.host().unwrap_or_default(), self.origin.port_u16().unwrap_or(80));
        if leads_to(app, &own).await {
            let problem = "is this proxy itself. Give the address where the app listens";
            return Err(SetupError::Url { of: "upstream", problem });
        }
        for facilitator in self.facilitators.iter() {
            if leads_to(facilitator.address(), &own).await {
                let problem = "is this proxy itself. Give the URL that the app's paywall had before";
                return Err(SetupError::Url { of: "facilitator", problem });
            }
        }
        Ok(())
    }

    /// Serves buyers on `outer` and the app's paywall on `inner`, until `stop` ends. Then it lets the
    /// requests under way finish, and [shuts down](Idempotency::shutdown) `idempotency`.
    pub async fn serve(
        self,
        idempotency: Idempotency,
        resolver: impl Resolver,
        outer: TcpListener,
        inner: TcpListener,
        stop: impl Future<Output = ()>,
    ) -> Result<(), SetupError> {
        self.check_for_loops(&outer, &inner).await?;
        let wiring = Wiring::new(self.check_inner_listener(&inner)?, idempotency.operator());
        let Self { origin, facilitators, paths, limits, trusts_forwarded, metrics, .. } = self;
        let (facilitators, switchboard) = (Arc::new(facilitators), Switchboard::new(limits.max_connections));
        let (draining, closing) = (CancellationToken::new(), CancellationToken::new());
        let guard = Guard::new(idempotency.clone(), Guarded::new(facilitators.clone()), resolver);
        let app = App::new(origin, limits.upstream_timeout);
        let upstream =
            Upstream { app, guard, switchboard: switchboard.clone(), wiring, paid_urls: Default::default() };
        let front = Arc::new(Front::new(paths, &idempotency, upstream));
        let calls =
            Arc::new(InnerListener { switchboard, facilitators, metrics, draining: draining.clone() });

        let buyers = Server {
            name: "buyers",
            max_connections: limits.max_connections,
            header_timeout: limits.header_timeout,
            idle_timeout: limits.idle_timeout,
            draining: draining.clone(),
            closing: closing.clone(),
        };
        // Purchases that are draining still need their paywall's calls, so this one is the last to close.
        let paywall = Server {
            name: "facilitator",
            max_connections: 2 * limits.max_connections + 64,
            draining: closing.child_token(),
            ..buyers.clone()
        };
        let drained = paywall.draining.clone();
        let serving_paywall = paywall.run(inner, |_, _| {
            let calls = calls.clone();
            move |request| {
                let calls = calls.clone();
                async move { calls.answer(request).await }
            }
        });
        let serving_buyers = buyers.run(outer, |address, connection| {
            let shared = Arc::new((front.clone(), Peer::new(address, trusts_forwarded), connection));
            move |request| {
                let shared = shared.clone();
                async move { shared.0.answer(request, &shared.1, &shared.2).await }
            }
        });
        let finishing = async {
            serving_buyers.await;
            closing.run_until_cancelled(idempotency.shutdown()).await;
            drained.cancel();
        };
        // A claim or a refund belongs to no buyer, and its answer is waited for here.
        let serving_paywall = async {
            serving_paywall.await;
            closing.cancel();
        };
        let stopping = async {
            stop.await;
            tracing::info!("draining");
            draining.cancel();
            if timeout(limits.drain_timeout, closing.cancelled()).await.is_err() {
                tracing::warn!("requests were still under way at the end of the drain timeout");
                closing.cancel();
            }
        };
        let _close_if_dropped = (draining.drop_guard_ref(), closing.drop_guard_ref());
        tokio::join!(serving_paywall, finishing, stopping);
        Ok(())
    }
}

async fn leads_to((host, port): (&str, u16), listeners: &[SocketAddr]) -> bool {
    let Some(listener) = listeners.iter().find(|it| it.port() == port) else { return false };
    let mut addresses = lookup_host((host.trim_matches(['[', ']']), port)).await.into_iter().flatten();
    // Only this machine's own addresses can be bound.
    let is_here = |ip| UdpSocket::bind((ip, 0)).is_ok();
    addresses.any(|it| {
        let (ip, own) = (it.ip().to_canonical(), listener.ip().to_canonical());
        ip == own || (ip.is_unspecified() && own.is_loopback()) || (own.is_unspecified() && is_here(ip))
    })
}
