use std::{
    net::{SocketAddr, UdpSocket},
    time::Duration,
};

use tokio::net::{TcpListener, lookup_host};

use crate::{
    app::Origin,
    error::SetupError,
    facilitator::{Facilitator, Facilitators},
    gateway::CallsPath,
    paths::Paths,
    probes::RenderMetrics,
};

const LONGEST_TIMEOUT: Duration = Duration::from_secs(30 * 24 * 60 * 60);
const MOST_CONNECTIONS: usize = 1_000_000;

/// A proxy in front of one instance of an app.
#[derive(derive_more::Debug)]
#[debug("Proxy {{ upstream: {origin:?}, limits: {limits:?}, .. }}")]
#[must_use]
pub struct Proxy {
    pub(crate) origin: Origin,
    pub(crate) facilitators: Facilitators,
    pub(crate) paths: Paths,
    pub(crate) limits: Limits,
    pub(crate) trusts_forwarded: bool,
    may_expose: bool,
    pub(crate) lacks_node: bool,
    pub(crate) metrics: Option<RenderMetrics>,
    pub(crate) admin: Option<TcpListener>,
    pub(crate) calls_path: Option<CallsPath>,
}

/// Timeouts and limits on connections. Start from `Limits::default()`.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Limits {
    /// How long the app may be silent before its response begins; 5 minutes by default. Past it the buyer
    /// gets 504. It starts anew with each part of an upload, and after each call to the facilitator.
    pub upstream_timeout: Duration,
    /// How long a connection may wait for a request's head; 75 seconds by default. Keep it above the time
    /// for which a load balancer in front keeps idle connections.
    pub header_timeout: Duration,
    /// How long a buyer's connection may move no byte, whatever it is waiting for; 10 minutes by default.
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
            upstream_timeout: Duration::from_secs(5 * 60),
            header_timeout: Duration::from_secs(75),
            idle_timeout: Duration::from_secs(10 * 60),
            drain_timeout: Duration::from_secs(25),
            max_connections: 4096,
        }
    }
}

impl Proxy {
    /// `upstream` is where the app listens, such as `http://127.0.0.1:3000`. It need not be up yet.
    ///
    /// An app at an `https://` URL gets that URL's host in `Host`. Its certificate is checked against the system's roots, or
    /// those in `SSL_CERT_FILE`.
    pub fn new(upstream: &str, facilitator: Facilitator) -> Result<Self, SetupError> {
        Ok(Self {
            origin: Origin::parse(upstream)?,
            facilitators: Facilitators::new(facilitator),
            paths: Paths::default(),
            limits: Limits::default(),
            trusts_forwarded: false,
            may_expose: false,
            lacks_node: false,
            metrics: None,
            admin: None,
            calls_path: None,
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

    /// Answers `GET /metrics` on the inner and the admin listener with what `render` returns, in Prometheus' text format.
    pub fn metrics(self, render: impl Fn() -> String + Send + Sync + 'static) -> Self {
        Self { metrics: Some(Box::new(render)), ..self }
    }

    /// Answers `GET /health`, `/ready` and `/metrics` on `listener`, and nothing that reaches a facilitator.
    pub fn admin_listener(self, listener: TcpListener) -> Self {
        Self { admin: Some(listener), ..self }
    }

    /// Puts the facilitator's endpoints under `path` on the buyers' listener, for an app that runs elsewhere. They need
    /// `Authorization: Bearer` with `token`, which must be random and at least 16 characters long.
    pub fn facilitator_path(self, path: &str, token: &str) -> Result<Self, SetupError> {
        Ok(Self { calls_path: Some(CallsPath::new(path, token)?), ..self })
    }

    /// Whether to tell a [check](crate::check) that the resolver has no node.
    pub fn lacks_node(self, lacks_node: bool) -> Self {
        Self { lacks_node, ..self }
    }

    /// The host and the port of the app.
    pub fn upstream(&self) -> (&str, u16) {
        self.origin.address()
    }

    /// Says whether [`serve`](Self::serve) would take `inner` for its inner listener.
    pub fn check_inner_listener(&self, inner: &TcpListener) -> Result<SocketAddr, SetupError> {
        let is_allowed = |address: &SocketAddr| self.may_expose || address.ip().to_canonical().is_loopback();
        inner.local_addr().ok().filter(is_allowed).ok_or(SetupError::Exposed)
    }

    /// Refuses an app or a facilitator that is one of the proxy's own listeners.
    pub(crate) async fn check_for_loops(&self, own: [Option<&TcpListener>; 3]) -> Result<(), SetupError> {
        let own: Vec<_> = own.into_iter().flatten().flat_map(TcpListener::local_addr).collect();
        if leads_to(self.origin.address(), &own).await {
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
