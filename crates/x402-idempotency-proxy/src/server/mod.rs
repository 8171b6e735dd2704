//! Accepts connections, limits them and drains them.

mod activity;
mod limit;
mod progress;

use std::{
    convert::Infallible,
    net::IpAddr,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::{
    extract::Request,
    response::{IntoResponse, Response},
};
use http::{Version, header::CONNECTION};
use hyper::{body::Incoming, service::service_fn, upgrade::OnUpgrade};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto,
};
use tokio::{
    net::{TcpListener, TcpStream},
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use x402_idempotency::{guard::Problem, socket::PacedStream};

use self::{
    activity::{Activity, Watched},
    limit::{Limit, Slot},
    progress::Progress,
};
use crate::proxy::Limits;

/// Room for the longest payment that the engine reads.
const MAX_HTTP2_HEADER_BYTES: u32 = 80 * 1024;
const MAX_HTTP2_STREAMS: u32 = 100;
/// Bounds an HTTP/1 head.
const MAX_BUFFER_BYTES: usize = 160 * 1024;
/// How long a request may hold a connection that is kept for others, as it waits for its place.
const MAX_WAIT_IN_KEPT: Duration = Duration::from_secs(2);

/// Marks a response whose head left before it was known whether it is paid for.
#[derive(Clone)]
pub(crate) struct MayBePaid;

type IsFavoured = dyn Fn(&Request<Incoming>) -> bool + Send + Sync;

#[derive(Clone)]
pub(crate) struct Server {
    name: &'static str,
    max_connections: usize,
    /// The connections that are kept for some requests, and how those are known.
    kept: Option<(usize, Arc<IsFavoured>)>,
    header_timeout: Duration,
    idle_timeout: Duration,
    /// Stops accepting, and closes each connection after the response that it is on.
    pub(crate) draining: CancellationToken,
    /// Closes every connection at once.
    pub(crate) closing: CancellationToken,
}

/// It counts against the limit until this is dropped, which a tunnel puts off.
pub(crate) struct Connection {
    server: Server,
    activity: Activity,
    has_request: AtomicBool,
    /// Shared by all connections. A request over HTTP/2 has no connection to itself, and so takes one of these. Where
    /// room is kept, so does every request that it is not kept for.
    streams: Arc<Limit>,
    slot: Arc<Slot>,
}

impl Server {
    pub(crate) fn new(name: &'static str, max_connections: usize, limits: &Limits) -> Self {
        let (Limits { header_timeout, idle_timeout, .. }, closing) = (*limits, CancellationToken::new());
        Self {
            name,
            max_connections,
            kept: None,
            header_timeout,
            idle_timeout,
            draining: closing.child_token(),
            closing,
        }
    }

    /// Adds connections that only some requests can fill. Buyers would otherwise shut out the calls that they wait for.
    pub(crate) fn keep_room(
        &mut self,
        connections: usize,
        is_for: impl Fn(&Request<Incoming>) -> bool + Send + Sync + 'static,
    ) {
        self.kept = Some((connections, Arc::new(is_for)));
    }

    /// Serves until it is draining and every connection has closed. `accept` makes a connection's handler.
    pub(crate) async fn run<H, F>(self, listener: TcpListener, accept: impl Fn(IpAddr, Arc<Connection>) -> H)
    where
        H: Fn(Request) -> F + Send + 'static,
        F: Future<Output = Response> + Send + 'static,
    {
        let (limit, streams) = (
            Limit::new("connections", self.max_connections + self.kept.as_ref().map_or(0, |(room, _)| *room)),
            Limit::new(
                if self.kept.is_some() { "requests" } else { "HTTP/2 requests" },
                self.max_connections,
            ),
        );
        let connections = TaskTracker::new();
        while let Some((stream, address, slot)) =
            self.draining.run_until_cancelled(next(&listener, &limit)).await
        {
            let connection = Arc::new(Connection::new(self.clone(), streams.clone(), slot));
            connections.spawn(connection.clone().serve(stream, accept(address, connection)));
        }
        drop(listener);
        connections.close();
        connections.wait().await;
    }

    fn http(&self) -> auto::Builder<TokioExecutor> {
        let mut http = auto::Builder::new(TokioExecutor::new());
        http.http1()
            .timer(TokioTimer::new())
            .header_read_timeout(self.header_timeout)
            // Most messages are short, and a copy costs less than a vectored write.
            .writev(false)
            .max_buf_size(MAX_BUFFER_BYTES);
        http.http2().max_header_list_size(MAX_HTTP2_HEADER_BYTES).max_concurrent_streams(MAX_HTTP2_STREAMS);
        http
    }

    fn count(&self, change: f64) {
        metrics::gauge!("x402_idempotency_proxy_connections", "listener" => self.name).increment(change);
    }
}

/// At the limit, and with no slot to be given away, connections wait in the system's backlog.
async fn next(listener: &TcpListener, limit: &Limit) -> (TcpStream, IpAddr, Arc<Slot>) {
    loop {
        match listener.accept().await {
            Ok((stream, address)) => return (stream, address.ip(), limit.acquire().await),
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                // It is usually the limit on open files, which an instant retry would meet again.
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

impl Connection {
    fn new(server: Server, streams: Arc<Limit>, slot: Arc<Slot>) -> Self {
        server.count(1.0);
        Self { server, activity: Activity::default(), has_request: AtomicBool::new(false), streams, slot }
    }

    /// Joins two upgraded connections. A WebSocket has no end to wait for, so draining closes it.
    pub(crate) fn tunnel(self: &Arc<Self>, buyer: OnUpgrade, app: OnUpgrade) {
        let (connection, working) = (self.clone(), self.slot.work());
        tokio::spawn(async move {
            let _working = working;
            // It goes on counting as a request, or tunnels would fill the room that is kept.
            let _counted = match connection.server.kept {
                Some(_) => match timeout(MAX_WAIT_IN_KEPT, connection.streams.acquire()).await {
                    Ok(slot) => Some(slot.work()),
                    Err(_) => return,
                },
                None => None,
            };
            let copying = async {
                let Ok((buyer, app)) = tokio::try_join!(buyer, app) else { return };
                _ = tokio::io::copy_bidirectional(&mut TokioIo::new(buyer), &mut TokioIo::new(app)).await;
            };
            tokio::select! {
                () = copying => {}
                () = connection.activity.idle_for(connection.server.idle_timeout) => {}
                () = connection.server.draining.cancelled() => {}
            }
        });
    }

    async fn serve<F>(self: Arc<Self>, stream: TcpStream, handler: impl Fn(Request) -> F + Send + 'static)
    where
        F: Future<Output = Response> + Send + 'static,
    {
        let stream = PacedStream::new(stream);
        let (http, connection, pace) = (self.server.http(), self.clone(), stream.pace());
        let service = service_fn(move |request: Request<Incoming>| {
            connection.has_request.store(true, Relaxed);
            let (is_counted, longest_wait) = match &connection.server.kept {
                Some((_, is_favoured)) => (!is_favoured(&request), MAX_WAIT_IN_KEPT),
                None => (request.version() == Version::HTTP_2, connection.server.idle_timeout),
            };
            let streams = is_counted.then(|| connection.streams.clone());
            let (progress, pace) = (Progress::on(connection.slot.clone()), pace.clone());
            let answering = handler(request.map(|body| progress.watch(body)));
            async move {
                let response = match streams {
                    Some(streams) => match timeout(longest_wait, progress.take_slot_in(&streams)).await {
                        Ok(must_close) => must_close.run_until_cancelled(answering).await,
                        Err(_) => Some(([(CONNECTION, "close")], Problem::busy()).into_response()),
                    },
                    None => Some(answering.await),
                };
                let response = response.unwrap_or_else(|| Problem::body_incomplete().into_response());
                let is_paid = response.extensions().get::<MayBePaid>().is_some();
                Ok::<_, Infallible>(pace.apply(response).map(|body| progress.answer_with(body, is_paid)))
            }
        });
        let stream =
            TokioIo::new(Watched { stream, activity: self.activity.clone(), slot: self.slot.clone() });
        let mut serving = pin!(http.serve_connection_with_upgrades(stream, service));
        let mut overdue = pin!(self.overdue());
        tokio::select! {
            biased;
            _ = &mut serving => return,
            () = &mut overdue => return,
            () = self.server.draining.cancelled() => serving.as_mut().graceful_shutdown(),
        }
        tokio::select! {
            _ = serving => {}
            () = overdue => {}
            () = self.server.closing.cancelled() => {}
        }
    }

    /// hyper's own timeout starts only once the first bytes have shown which HTTP this is.
    async fn overdue(&self) {
        let silent = async {
            sleep(self.server.header_timeout).await;
            if self.has_request.load(Relaxed) {
                std::future::pending().await
            }
        };
        tokio::select! {
            () = silent => {}
            () = self.slot.must_close.cancelled() => {}
            () = self.activity.idle_for(self.server.idle_timeout) => {}
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.server.count(-1.0);
    }
}
