use std::{
    convert::Infallible,
    future::ready,
    io,
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use axum::{
    Router,
    serve::{IncomingStream, Listener},
};
use futures_util::FutureExt;
use tokio::net::TcpListener;
use tower::{ServiceExt, service_fn};
use x402_idempotency::{Idempotency, Resolver, socket::PacedStream, store::Store};

/// An endless stream would otherwise hold the process until it is killed.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(25);

/// A store and all that goes with it, open and swept. Clones are cheap, and share everything.
#[derive(Clone, derive_more::Debug)]
#[debug("Seller {{ idempotency: {idempotency:?}, .. }}")]
pub struct Seller {
    pub(crate) idempotency: Idempotency,
    pub(crate) resolver: Arc<dyn Resolver>,
    pub(crate) store: Arc<dyn Store>,
    pub(crate) store_file: Option<PathBuf>,
    pub(crate) warnings: Vec<String>,
}

impl Seller {
    /// The guard for `x402-axum` paywalls on this facilitator.
    #[cfg(feature = "x402-axum")]
    pub fn guard<F>(&self, facilitator: F) -> x402_idempotency_x402rs::Guard<F>
    where
        F: x402_types::facilitator::Facilitator<Error: 'static> + Send + Sync + 'static,
    {
        x402_idempotency_x402rs::Guard::new(self.idempotency(), facilitator, self.resolver())
    }

    /// The guard for `r402-http` paywalls on this facilitator.
    #[cfg(feature = "r402")]
    pub fn r402_guard(
        &self,
        facilitator: impl r402_facilitator::Facilitator + 'static,
    ) -> x402_idempotency_r402::Guard {
        x402_idempotency_r402::Guard::new(self.idempotency(), facilitator, self.resolver())
    }

    /// For the plain layer, the operator, or a guard of your own.
    pub fn idempotency(&self) -> Idempotency {
        self.idempotency.clone()
    }

    /// What the guards and the sweeper ask about a payment.
    pub fn resolver(&self) -> Arc<dyn Resolver> {
        self.resolver.clone()
    }

    /// The store itself.
    pub fn store(&self) -> Arc<dyn Store> {
        self.store.clone()
    }

    /// The store's full path, if it is a SQLite file.
    pub fn store_file(&self) -> Option<&Path> {
        self.store_file.as_deref()
    }

    /// What was amiss with the store's settings at start-up. Each was also logged.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Serves `app` until SIGTERM or Ctrl-C. It then gives connections 25 seconds to end, and [shuts down](Self::shutdown).
    /// It answers the [outcome lookup](Idempotency::outcome_lookup) at `/x402/outcome`, where the app must have no route.
    ///
    /// To run the server yourself, mount the lookup where you like, [keep its send queue short](x402_idempotency::socket),
    /// and call `shutdown` once the server has stopped.
    ///
    /// # Errors
    ///
    /// If the signals cannot be listened for.
    pub async fn serve(&self, listener: TcpListener, app: Router) -> io::Result<()> {
        let app: Router =
            app.route_service("/x402/outcome", self.idempotency.outcome_lookup()).with_state(());
        let paced = service_fn(move |connection: IncomingStream<'_, Paced>| {
            let pace = connection.io().pace();
            ready(Ok::<_, Infallible>(
                app.clone().into_service().map_response(move |response| pace.apply(response)),
            ))
        });
        let announce = |()| tracing::info!("stopping, once the requests under way have ended");
        let stop = stop_signal()?.map(announce).shared();
        let serving = axum::serve(Paced(listener), paced).with_graceful_shutdown(stop.clone());
        let served = tokio::select! {
            served = serving.into_future() => served,
            () = stop.then(|()| tokio::time::sleep(DRAIN_TIMEOUT)) => Ok(()),
        };
        self.shutdown().await;
        served
    }

    /// Stops the sweeper, and waits for each purchase under way to end and be booked.
    pub async fn shutdown(&self) {
        self.idempotency.shutdown().await;
    }
}

struct Paced(TcpListener);

impl Listener for Paced {
    type Io = PacedStream;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (PacedStream, SocketAddr) {
        let (stream, address) = Listener::accept(&mut self.0).await;
        (PacedStream::new(stream), address)
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.0.local_addr()
    }
}

/// Listens from now on, so that a signal just after start-up drains too.
pub fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    #[cfg(unix)]
    let (mut terminate, mut interrupt) = {
        use tokio::signal::unix::{SignalKind, signal};
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?)
    };
    #[cfg(windows)]
    let (mut terminate, mut interrupt) =
        (tokio::signal::windows::ctrl_shutdown()?, tokio::signal::windows::ctrl_c()?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
