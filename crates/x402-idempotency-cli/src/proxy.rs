//! The `proxy` subcommand: opens the stores, and runs the sidecar until it is told to stop.

mod facilitators;
mod telemetry;

use std::{fs, io, io::Write, time::Duration};

use tokio::{net::TcpListener, time::timeout};
use x402_idempotency::BoxError;
use x402_idempotency_proxy::{Limits, Paths, Proxy, Webhook};
use x402_idempotency_seller::{Seller, SellerBuilder, is_sql, stop_signal};

use crate::arguments::{Arguments, ProxyOptions};

/// The proxy has already waited for its purchases, for as long as it was allowed to.
const LAST_WAIT: Duration = Duration::from_secs(1);
const FILES_A_CONNECTION: usize = 4;
/// For the stores, the nodes and the listeners.
const OTHER_FILES: usize = 128;

pub async fn run(arguments: &Arguments, options: &ProxyOptions) -> Result<(), BoxError> {
    // These settings are checked before a file is made.
    let (proxy, seller) = (proxy(options)?, seller(arguments, options)?);
    let outer = bind("--listen", &options.listen).await?;
    let inner = bind("--facilitator-listen", &options.facilitator_listen).await?;
    let inner_address = proxy
        .check_inner_listener(&inner)
        .map_err(|error| format!("{error}; if only the app can, add --expose-facilitator-listener"))?;

    telemetry::start_logs(arguments.json || options.json_logs)?;
    let proxy = proxy.metrics(telemetry::start_metrics()?);
    let (seller, stop) = (seller.open().await?, stop_signal()?);
    let mut started = format!("listening http://{}\nfacilitator http://{inner_address}", outer.local_addr()?);
    started.extend(seller.store_file().map(|file| format!("\nstore {}", file.display())));
    // The proxy polls this only once its own checks have passed.
    let stop = async {
        // Nobody need be reading.
        _ = writeln!(io::stdout(), "{started}");
        stop.await;
    };
    proxy.serve(seller.idempotency(), seller.resolver(), outer, inner, stop).await?;
    _ = timeout(LAST_WAIT, seller.shutdown()).await;
    Ok(())
}

fn proxy(options: &ProxyOptions) -> Result<Proxy, BoxError> {
    let mut limits = Limits::default();
    limits.upstream_timeout = options.upstream_timeout.unwrap_or(limits.upstream_timeout);
    limits.header_timeout = options.header_timeout.unwrap_or(limits.header_timeout);
    limits.idle_timeout = options.idle_timeout.unwrap_or(limits.idle_timeout);
    limits.drain_timeout = options.drain_timeout.unwrap_or(limits.drain_timeout);
    // A process that runs out of files would fail purchases half way, so by default buyers wait instead.
    let files = usize::try_from(rlimit::increase_nofile_limit(u64::MAX)?).unwrap_or(usize::MAX);
    let fitting = (files.saturating_sub(OTHER_FILES) / FILES_A_CONNECTION).clamp(1, limits.max_connections);
    limits.max_connections = options.max_connections.unwrap_or(fitting);
    let mut facilitators = facilitators::of(options)?.into_iter();
    let first = facilitators.next().ok_or("give --facilitator the URL that the app's paywall had before")?;
    let mut proxy =
        facilitators.fold(Proxy::new(&options.upstream, first)?, Proxy::add_facilitator).limits(limits)?;
    if let Some(file) = &options.config {
        let read = || Ok::<_, BoxError>(Paths::from_toml(&fs::read_to_string(file)?)?);
        proxy = proxy.paths(read().map_err(|error| format!("{}: {error}", file.display()))?);
    }
    Ok(proxy
        .trust_forwarded(options.trust_forwarded)
        .expose_inner_listener(options.expose_facilitator_listener))
}

fn seller(arguments: &Arguments, options: &ProxyOptions) -> Result<SellerBuilder, BoxError> {
    let mut nodes = options.rpc.iter().filter(|url| !url.trim().is_empty()).peekable();
    if nodes.peek().is_none() && !options.no_rpc {
        return Err("with no node, a buyer whose settle answer is lost has paid and can get 503 for ever. Give --rpc a \
                    node of each chain that you take, or pass --no-rpc to resolve such purchases by hand"
            .into());
    }
    let has_database = arguments.store.as_deref().is_none_or(is_sql);
    if options.webhook.is_some() && arguments.ledger.is_none() && !has_database {
        return Err(
            "--webhook needs a ledger, and this --store cannot hold one. Name it with --ledger".into()
        );
    }
    let mut seller = nodes.fold(Seller::builder().without_rpc(), SellerBuilder::rpc_url);
    seller = arguments.store.iter().fold(seller, SellerBuilder::store_url);
    seller = arguments.ledger.iter().fold(seller, SellerBuilder::ledger_url);
    seller = arguments.bodies.iter().fold(seller, SellerBuilder::body_store_url);
    if let (Some(url), Some(secret)) = (&options.webhook, &options.webhook_secret) {
        let webhook = Webhook::new(url, secret)?;
        seller = seller.fulfil(move |sale| webhook.clone().send(sale));
    }
    let ProxyOptions { lease, record_ttl, facilitator_timeout, .. } = *options;
    let namespace = options.namespace.clone().unwrap_or_default();
    Ok(seller.configure(move |mut engine| {
        engine = lease.into_iter().fold(engine, |engine, lease| engine.lease(lease));
        engine = record_ttl.into_iter().fold(engine, |engine, ttl| engine.record_ttl(ttl));
        engine = facilitator_timeout.into_iter().fold(engine, |engine, it| engine.facilitator_timeout(it));
        engine.namespace(namespace)
    }))
}

async fn bind(flag: &str, address: &str) -> Result<TcpListener, String> {
    TcpListener::bind(address)
        .await
        .map_err(|error| format!("cannot listen on the HOST:PORT of {flag}: {error}"))
}
