//! Compares the ledger with the chain.

mod fields;
mod json;
mod progress;
mod spreadsheet;
mod table;

use std::{
    env,
    io::{self, BufWriter, Write},
    path::PathBuf,
    time::{Duration, SystemTime},
};

use clap::Args;
use x402_idempotency::{BoxError, operator::Operator};
use x402_idempotency_reconcile::{Nodes, ReconcileError, Reconciliation};

use self::progress::ProgressLine;
use crate::{
    output::{Ending, Output, as_text},
    sales::time,
};

#[derive(Args)]
#[command(
    after_help = "A TIME is in UTC: a date such as 2026-12-25, RFC 3339, or a span back from now such as 24h.

It exits with 3 if anything differs or could not be checked. If it is stopped, run it again, and it goes on from there."
)]
pub struct Options {
    /// An EVM or Solana node that keeps old state. Repeat it for each network, and for a node to fall back on
    #[arg(long, value_name = "URL", required = true)]
    #[arg(env = "X402_IDEMPOTENCY_RPC", hide_env_values = true, value_delimiter = ' ')]
    rpc: Vec<String>,
    /// From this time on. By default, from an hour before the first purchase
    #[arg(long, value_name = "TIME", value_parser = time::moment)]
    since: Option<SystemTime>,
    /// Before this time. By default, up to the newest final block
    #[arg(long, value_name = "TIME", value_parser = time::moment)]
    until: Option<SystemTime>,
    /// On this day, in UTC: a date, today or yesterday
    #[arg(long, value_name = "DATE", value_parser = time::day, conflicts_with_all = ["since", "until"])]
    day: Option<SystemTime>,
    /// Print CSV in place of a table
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

pub async fn run(operator: &Operator, options: &Options, output: Output) -> Result<Ending, BoxError> {
    let nodes = Nodes::connect(options.rpc.iter().filter(|url| !url.is_empty())).await?;
    if nodes.networks().is_empty() && nodes.silent().is_empty() {
        return Err("--rpc is empty. Give it the URL of a node".into());
    }
    if nodes.networks().is_empty() {
        return Err(format!("the books could not be checked: {}", nodes.silent().join("; ")).into());
    }
    nodes.silent().iter().for_each(|silent| eprintln!("warning: {}", as_text(silent)));
    let line = ProgressLine::default();
    let report = Reconciliation::new(operator, &nodes)
        .since(options.day.or(options.since))
        .until(options.day.map(|day| day + Duration::from_hours(24)).or(options.until))
        .keep_progress_in(cache_folder())
        .on_progress(move |progress| line.show(progress))
        .run()
        .await
        .map_err(|error| match error {
            // `main` knows what to say about a missing ledger.
            ReconcileError::Operator(error) => BoxError::from(error),
            other => other.into(),
        })?;

    let mut out = BufWriter::new(io::stdout());
    match output {
        _ if options.csv => spreadsheet::write(&mut out, &report)?,
        Output::Json => json::write(&mut out, &report)?,
        Output::Table => table::write(&mut out, &report)?,
    }
    out.flush()?;
    if !report.is_clear() && (options.csv || matches!(output, Output::Json)) {
        eprintln!("{}", table::verdict(&report));
    }
    Ok(if report.is_clear() { Ending::Done } else { Ending::NeedsAttention })
}

fn cache_folder() -> Option<PathBuf> {
    let named = |variable| env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    let cache =
        named("XDG_CACHE_HOME").or(named("LOCALAPPDATA")).or(named("HOME").map(|home| home.join(".cache")));
    Some(cache?.join("x402-idempotency").join("reconcile"))
}
