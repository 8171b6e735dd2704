//! The `proxy` subcommand: opens the stores, and runs the sidecar until it is told to stop.

mod app;
mod facilitators;
mod listeners;
mod signals;
mod telemetry;

use std::{env, fs, io, io::Write, process, time::Duration};

use tokio::time::timeout;
use x402_idempotency::BoxError;
use x402_idempotency_proxy::{Limits, Paths, Proxy, Webhook};
use x402_idempotency_seller::{Seller, SellerBuilder, is_sql, stop_signal};

use self::{
    app::App,
    listeners::{Listeners, address_of, local_address_of},
    signals::Signals,
};
use crate::arguments::{Arguments, ProxyOptions};

/// It has no flag, since other users of a machine can read those.
const TOKEN_VARIABLE: &str = "X402_IDEMPOTENCY_FACILITATOR_TOKEN";
/// The proxy has already waited for its purchases, for as long as it was allowed to.
const LAST_WAIT: Duration = Duration::from_secs(1);
const FILES_A_CONNECTION: usize = 4;
/// For the stores, the nodes and the listeners.
const OTHER_FILES: usize = 128;

pub async fn run(arguments: &Arguments, options: &ProxyOptions) -> Result<(), BoxError> {
    // These settings are checked before a file is made.
    let seller = seller(arguments, options)?;
    let Listeners { outer, inner, admin, upstream } = Listeners::open(options).await?;
    telemetry::start_logs(arguments.json || options.json_logs)?;
    let mut proxy = proxy(options, &upstream)?.metrics(telemetry::start_metrics()?);
    let mut started = format!("listening http://{}", address_of(&outer)?);
    if let Some(inner) = &inner {
        let address = proxy
            .check_inner_listener(inner)
            .map_err(|error| format!("{error}; if only the app can, add --expose-facilitator-listener"))?;
        started += &format!("\nfacilitator http://{address}");
    }
    if let Some(admin) = admin {
        started += &format!("\nadmin http://{}", address_of(&admin)?);
        proxy = proxy.admin_listener(admin);
    }
    let seller = seller.open().await?;
    started.extend(seller.store_file().map(|file| format!("\nstore {}", file.display())));

    let (host, port) = proxy.upstream();
    let (host, paywalls) =
        (host.trim_matches(['[', ']']).to_owned(), inner.as_ref().map(local_address_of).transpose()?);
    let mut running = proxy.start(seller.idempotency(), seller.resolver(), outer, inner).await?;
    let open = || {
        running.open();
        // Nobody need be reading.
        _ = writeln!(io::stdout(), "{started}");
    };
    let mut exit_code = None;
    if let Some(paywalls) = paywalls.filter(|_| !options.command.is_empty()) {
        let mut signals = Signals::listen()?;
        let mut app = App::start(&options.command, port, paywalls)?;
        let opening = async {
            app::accepts((&host, port)).await;
            open();
            std::future::pending().await
        };
        let event = tokio::select! {
            event = app.watch(&mut signals) => event,
            never = opening => never,
        };
        running.drain().await;
        exit_code = Some(app.stop(event).await?);
    } else {
        let stop = stop_signal()?;
        open();
        stop.await;
    }
    running.close().await;
    _ = timeout(LAST_WAIT, seller.shutdown()).await;
    exit_code.map_or(Ok(()), |code| process::exit(code))
}

fn proxy(options: &ProxyOptions, upstream: &str) -> Result<Proxy, BoxError> {
    let mut limits = Limits::default();
    limits.header_timeout = options.header_timeout.unwrap_or(limits.header_timeout);
    limits.idle_timeout = options.idle_timeout.unwrap_or(limits.idle_timeout);
    limits.upstream_timeout =
        options.upstream_timeout.unwrap_or(limits.upstream_timeout.min(limits.idle_timeout / 2));
    limits.drain_timeout = options.drain_timeout.unwrap_or(limits.drain_timeout);
    // A process that runs out of files would fail purchases half way, so by default buyers wait instead.
    let files = usize::try_from(rlimit::increase_nofile_limit(u64::MAX)?).unwrap_or(usize::MAX);
    let fitting = (files.saturating_sub(OTHER_FILES) / FILES_A_CONNECTION).clamp(1, limits.max_connections);
    limits.max_connections = options.max_connections.unwrap_or(fitting);
    let mut facilitators = facilitators::of(options)?.into_iter();
    let first = facilitators.next().ok_or("give --facilitator the URL that the app's paywall had before")?;
    let mut proxy = facilitators.fold(Proxy::new(upstream, first)?, Proxy::add_facilitator).limits(limits)?;
    if let Some(file) = &options.config {
        let read = || Ok::<_, BoxError>(Paths::from_toml(&fs::read_to_string(file)?)?);
        proxy = proxy.paths(read().map_err(|error| format!("{}: {error}", file.display()))?);
    }
    if let Some(path) = &options.facilitator_path {
        let lack = |_| {
            format!(
                "--facilitator-path needs a token in {TOKEN_VARIABLE}. Make one with `openssl rand -hex 32`"
            )
        };
        let token = env::var(TOKEN_VARIABLE).map_err(lack)?;
        proxy = proxy.facilitator_path(path, &token)?;
    }
    Ok(proxy
        .lacks_node(options.nodes.urls().is_empty())
        .trust_forwarded(options.trust_forwarded)
        .expose_inner_listener(options.expose_facilitator_listener))
}

fn seller(arguments: &Arguments, options: &ProxyOptions) -> Result<SellerBuilder, BoxError> {
    let nodes = options.nodes.urls();
    if nodes.is_empty() && !options.nodes.says_none() {
        return Err("with no node, a buyer whose settle answer is lost has paid and can get 503 for ever. Give --rpc a \
                    node of each chain that you take, or pass `--rpc none` to resolve such purchases by hand"
            .into());
    }
    let has_database = arguments.store.as_deref().is_none_or(is_sql);
    if options.webhook.is_some() && arguments.ledger.is_none() && !has_database {
        return Err(
            "--webhook needs a ledger, and this --store cannot hold one. Name it with --ledger".into()
        );
    }
    let mut seller = nodes.into_iter().fold(Seller::builder().without_rpc(), SellerBuilder::rpc_url);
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
