//! A proxy that is listening, from its start to its end.

use std::{sync::Arc, time::Duration};

use axum::{extract::Request, response::Response};
use tokio::{
    net::TcpListener,
    task::JoinHandle,
    time::{Instant, timeout_at},
};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};
use x402_idempotency::{Idempotency, Resolver, guard::Guard};

use crate::{
    app::{App, Peer},
    calls::{InnerListener, Switchboard, Wiring},
    error::SetupError,
    exchange::Upstream,
    facilitator::Guarded,
    front::Front,
    gateway::Gateway,
    probes::Probes,
    proxy::Proxy,
    server::Server,
};

const MAX_PROBE_CONNECTIONS: usize = 64;

/// A proxy that answers its app's paywall. It is for a program that starts and stops the app too, and so must do each
/// at the right moment. To drop it closes every connection.
#[derive(derive_more::Debug)]
#[debug("Running {{ .. }}")]
#[must_use]
pub struct Running {
    idempotency: Idempotency,
    drain_timeout: Duration,
    deadline: Option<Instant>,
    opened: CancellationToken,
    draining: CancellationToken,
    /// At a gateway, the requests whose paywall may still call the buyers' listener.
    callers: Option<TaskTracker>,
    buyers: Listening,
    inner: Option<Listening>,
    _admin: Option<Listening>,
}

struct Listening {
    draining: CancellationToken,
    serving: JoinHandle<()>,
    _close_if_dropped: DropGuard,
    closing: CancellationToken,
}

impl Proxy {
    /// Serves buyers on `outer` and the app's paywall on `inner`, until `stop` ends. Then it lets the
    /// requests under way finish, and [shuts down](Idempotency::shutdown) `idempotency`.
    ///
    /// A proxy with a [`facilitator_path`](Self::facilitator_path) needs no `inner`.
    pub async fn serve(
        self,
        idempotency: Idempotency,
        resolver: impl Resolver,
        outer: TcpListener,
        inner: impl Into<Option<TcpListener>>,
        stop: impl Future<Output = ()>,
    ) -> Result<(), SetupError> {
        let running = self.start(idempotency, resolver, outer, inner).await?;
        running.open();
        stop.await;
        running.close().await;
        Ok(())
    }

    /// The first step of [`serve`](Self::serve). Buyers wait until the proxy is [opened](Running::open).
    pub async fn start(
        self,
        idempotency: Idempotency,
        resolver: impl Resolver,
        outer: TcpListener,
        inner: impl Into<Option<TcpListener>>,
    ) -> Result<Running, SetupError> {
        let inner = inner.into();
        self.check_for_loops([Some(&outer), inner.as_ref(), self.admin.as_ref()]).await?;
        let paywalls_url = match (&inner, &self.calls_path) {
            (Some(inner), _) => format!("http://{}", self.check_inner_listener(inner)?),
            (None, Some(path)) => format!("this proxy's public URL with {path} after it"),
            (None, None) => {
                return Err(SetupError::Limit("the proxy needs an inner listener or a facilitator path"));
            }
        };
        let Self {
            origin, facilitators, paths, limits, trusts_forwarded, metrics, admin, calls_path, ..
        } = self;
        let (facilitators, switchboard) = (Arc::new(facilitators), Switchboard::new(limits.max_connections));
        let upstream = Arc::new(Upstream {
            app: App::new(origin, limits.upstream_timeout)?,
            guard: Guard::new(idempotency.clone(), Guarded::new(facilitators.clone()), resolver),
            facilitators: facilitators.clone(),
            switchboard: switchboard.clone(),
            wiring: Wiring::new(paywalls_url, idempotency.operator()),
            paid_urls: Default::default(),
            lacks_node: self.lacks_node,
            exchanges: TaskTracker::new(),
        });
        let (opened, draining) = (CancellationToken::new(), CancellationToken::new());
        let probes = Arc::new(Probes {
            upstream: upstream.clone(),
            operator: idempotency.operator(),
            metrics,
            draining: draining.clone(),
        });
        let calls = Arc::new(InnerListener { switchboard, facilitators, probes: probes.clone() });
        let gateway = calls_path
            .map(|path| Arc::new(Gateway { path, calls: calls.clone(), draining: draining.clone() }));
        let callers = gateway.as_ref().map(|_| upstream.exchanges.clone());
        let front = Arc::new(Front::new(paths, &idempotency, upstream, limits.upstream_timeout));

        let for_calls = 2 * limits.max_connections + 64;
        let mut server = Server::new("buyers", limits.max_connections, &limits);
        if let Some(gateway) = gateway.clone() {
            server.keep_room(for_calls, move |request| gateway.path.admits(request));
        }
        let waiting = (opened.clone(), server.clone());
        let buyers = Listening::spawn(&server, async move {
            let (opened, server) = waiting;
            server.draining.run_until_cancelled(opened.cancelled()).await;
            let serving = server.run(outer, move |address, connection| {
                let shared = Arc::new((
                    front.clone(),
                    gateway.clone(),
                    Peer::new(address, trusts_forwarded),
                    connection,
                ));
                move |request| {
                    let shared = shared.clone();
                    async move {
                        let (front, gateway, peer, connection) = &*shared;
                        match gateway {
                            Some(gateway) if gateway.takes(&request) => gateway.answer(request).await,
                            _ => front.answer(request, peer, connection).await,
                        }
                    }
                }
            });
            serving.await;
        });
        let inner = inner.map(|listener| {
            Listening::answering(Server::new("facilitator", for_calls, &limits), listener, move |request| {
                let calls = calls.clone();
                async move { calls.answer(request).await }
            })
        });
        let _admin = admin.map(|listener| {
            Listening::answering(
                Server::new("admin", MAX_PROBE_CONNECTIONS, &limits),
                listener,
                move |request| {
                    let probes = probes.clone();
                    async move { probes.answer(request).await }
                },
            )
        });
        let drain_timeout = limits.drain_timeout;
        Ok(Running {
            idempotency,
            drain_timeout,
            deadline: None,
            opened,
            draining,
            callers,
            buyers,
            inner,
            _admin,
        })
    }
}

impl Running {
    /// Lets buyers in.
    pub fn open(&self) {
        self.opened.cancel();
    }

    /// Takes no more buyers, lets their requests end within the drain timeout, and [shuts down](Idempotency::shutdown) the
    /// layer. The app can then be stopped. The inner listener still answers, for what an app settles as it stops.
    pub async fn drain(&mut self) {
        if self.deadline.is_some() {
            return;
        }
        tracing::info!("draining");
        self.draining.cancel();
        let deadline = *self.deadline.insert(Instant::now() + self.drain_timeout);
        let finishing = async {
            if let Some(callers) = &self.callers {
                callers.close();
                callers.wait().await;
            }
            self.buyers.drain().await;
            self.idempotency.shutdown().await;
        };
        if timeout_at(deadline, finishing).await.is_err() {
            tracing::warn!("requests were still under way at the end of the drain timeout");
        }
        self.buyers.closing.cancel();
    }

    /// Drains, and closes the inner listener once its calls have ended. A claim or a refund belongs to no buyer.
    pub async fn close(mut self) {
        self.drain().await;
        if let Some((inner, deadline)) = self.inner.as_mut().zip(self.deadline) {
            _ = timeout_at(deadline, inner.drain()).await;
        }
    }
}

impl Listening {
    fn spawn(server: &Server, serving: impl Future<Output = ()> + Send + 'static) -> Self {
        let (draining, closing) = (server.draining.clone(), server.closing.clone());
        Self {
            draining,
            serving: tokio::spawn(serving),
            _close_if_dropped: closing.clone().drop_guard(),
            closing,
        }
    }

    fn answering<F: Future<Output = Response> + Send + 'static>(
        server: Server,
        listener: TcpListener,
        answer: impl Fn(Request) -> F + Clone + Send + Sync + 'static,
    ) -> Self {
        Self::spawn(&server, server.clone().run(listener, move |_, _| answer.clone()))
    }

    async fn drain(&mut self) {
        self.draining.cancel();
        _ = (&mut self.serving).await;
    }
}
