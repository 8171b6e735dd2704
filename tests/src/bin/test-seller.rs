//! A seller for black-box tests, on a free loopback port. It uses only the public API.

use std::{io::Write, net::Ipv4Addr, time::Duration};

use axum::{Router, serve::ListenerExt};
use clap::{Parser, ValueEnum};
use e2e::{
    handler, mcp,
    paywall::{Layering, Offers, Paywall, Wiring},
};
use tokio::{
    net::TcpSocket,
    signal::unix::{SignalKind, signal},
};
use tracing_subscriber::EnvFilter;
use x402_idempotency_seller::{BoxError, Route, Seller, ledger::Sale, store::MemoryStore};
use x402_idempotency_testkit::price_tag;

#[derive(Parser)]
struct Flags {
    /// The facilitator's URL.
    #[arg(long)]
    facilitator: String,
    /// `memory`, or the URL of a Redis, SQLite or PostgreSQL store.
    #[arg(long, default_value = "memory")]
    store: String,
    /// The body store, such as `file:///PATH`.
    #[arg(long)]
    bodies: Option<String>,
    /// The ledger, on SQLite or PostgreSQL. With it, each sale is fulfilled by printing `fulfilled KEY`.
    #[arg(long)]
    ledger: Option<String>,
    #[arg(long, default_value = "x402-axum")]
    paywall: Paywall,
    /// Use the plain layer, with no guard.
    #[arg(long)]
    plain: bool,
    /// Settle before the handler.
    #[arg(long)]
    settle_first: bool,
    /// An EVM or Solana node for the resolver and the sweeper; it can be repeated. Without one, purchases are resolved by hand.
    #[arg(long)]
    rpc: Vec<String>,
    /// Also take this token on Solana, through `x402-axum`.
    #[arg(long, value_name = "MINT")]
    solana: Option<String>,
    #[arg(long, default_value = "same-payer")]
    replay: Replay,
    #[arg(long)]
    lease_ms: Option<u64>,
    #[arg(long)]
    response_ttl_ms: Option<u64>,
    #[arg(long)]
    memory_bytes: Option<usize>,
    #[arg(long, default_value_t = 1000)]
    price: u64,
    /// Charge by the `upto` scheme, with the price as the ceiling.
    #[arg(long)]
    upto: bool,
    /// Also serve MCP at `/tool`, with the payment in `_meta`. At `/mcp` it is always served, behind HTTP 402.
    #[arg(long)]
    paid_tool: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Replay {
    SamePayer,
    SamePayload,
    FreshProof,
}

const SWEEP_INTERVAL: Duration = Duration::from_secs(5);

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let flags = Flags::parse();
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| "warn,x402_idempotency=info".into());
    tracing_subscriber::fmt().with_env_filter(filter).with_ansi(false).with_writer(std::io::stderr).init();

    let wiring = flags.wiring().await?;
    let mut app = flags.app(&wiring)?;
    if flags.paid_tool {
        app = app
            .route("/tool", mcp::server::with_paid_tool(&wiring, Route::new().require_identifier()).await?);
        app = app.route("/open-tool", mcp::server::with_paid_tool(&wiring, Route::new()).await?);
    }
    let mut terminate = signal(SignalKind::terminate())?;
    // Tests open a thousand connections at once.
    let socket = TcpSocket::new_v4()?;
    socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
    let listener = socket.listen(4096)?;
    println!("listening http://{}", listener.local_addr()?);
    axum::serve(listener.tap_io(|stream| _ = stream.set_nodelay(true)), app)
        .with_graceful_shutdown(async move { _ = terminate.recv().await })
        .await?;
    wiring.idempotency.shutdown().await;
    Ok(())
}

impl Flags {
    async fn wiring(&self) -> Result<Wiring, BoxError> {
        let has_chores = !self.rpc.is_empty() || self.bodies.is_some() || self.ledger.is_some();
        let mut seller =
            Seller::builder().without_rpc().store_url(&self.store).without_ledger().without_body_store();
        if let Some(bytes) = self.memory_bytes.filter(|_| self.store == "memory") {
            seller = seller.store(MemoryStore::with_budget(bytes));
        }
        if let Some(lease) = self.lease_ms {
            seller = seller.configure(move |settings| settings.lease(Duration::from_millis(lease)));
        }
        if let Some(url) = &self.bodies {
            seller = seller.body_store_url(url);
        }
        if let Some(url) = &self.ledger {
            let hook = async |sale: Sale| Ok(writeln!(std::io::stdout(), "fulfilled {}", sale.key)?);
            seller =
                seller.ledger_url(url).fulfil(hook).configure(|it| it.fulfil_timeout(Duration::from_secs(2)));
        }
        for url in &self.rpc {
            seller = seller.rpc_url(url);
        }
        let seller = seller.sweep_every(has_chores.then_some(SWEEP_INTERVAL)).open().await?;
        Ok(Wiring {
            paywall: self.paywall,
            facilitator: self.facilitator.as_str().into(),
            idempotency: seller.idempotency(),
            resolver: seller.resolver(),
            settle_first: self.settle_first,
            price: self.price,
            recipient: None,
            upto: self.upto,
            offers: self.solana.as_ref().map(|mint| {
                Offers::V2(vec![price_tag(self.price), e2e::solana::price_tag(mint, self.price)])
            }),
        })
    }

    fn app(&self, wiring: &Wiring) -> Result<Router, BoxError> {
        let sell = |layering| wiring.wrap(handler::steered(|| println!("handler")), layering);
        let paid = |optional| sell(self.layering(optional)?);
        let app = Router::new()
            .route("/paid", paid(false)?)
            .nest("/a", Router::new().route("/paid", paid(false)?))
            .nest("/b", Router::new().route("/paid", paid(false)?))
            .route("/optional", paid(true)?)
            .route("/mcp", mcp::server::behind_402(wiring, self.layering(false)?)?)
            .route_service("/outcome", wiring.idempotency.outcome_lookup());
        Ok(match self.layering(false)? {
            Layering::Guarded(route) => app.route("/any", sell(Layering::Guarded(route.any_buyer()))?),
            _ => app,
        })
    }

    fn layering(&self, optional: bool) -> Result<Layering, BoxError> {
        let guarded = || if optional { self.route(true) } else { self.route(false).require_identifier() };
        match (self.plain, self.replay) {
            (true, Replay::FreshProof) => Err("the fresh-proof policy needs a guard".into()),
            (true, _) => Ok(Layering::Plain(self.route(optional))),
            (false, Replay::FreshProof) => Ok(Layering::Guarded(guarded().replay_fresh_proof())),
            (false, _) => Ok(Layering::Guarded(guarded())),
        }
    }

    fn route<Mode>(&self, optional: bool) -> Route<Mode> {
        let mut route = Route::new();
        if optional {
            route = route.optional();
        }
        if self.replay == Replay::SamePayload {
            route = route.replay_same_payload();
        }
        if let Some(ttl) = self.response_ttl_ms {
            route = route.response_ttl(Duration::from_millis(ttl));
        }
        route
    }
}
