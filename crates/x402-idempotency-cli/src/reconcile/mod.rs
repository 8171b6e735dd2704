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
};

use clap::Args;
use x402_idempotency::{BoxError, operator::Operator};
use x402_idempotency_reconcile::{Nodes, ReconcileError, Reconciliation};

use self::progress::ProgressLine;
use crate::{
    nodes::NodeUrls,
    output::{Ending, Output, as_text},
    sales::Period,
};

#[derive(Args)]
#[command(
    after_help = "A TIME is in UTC: a date such as 2026-12-25, RFC 3339, or a span back from now such as 24h.

The period starts by default an hour before the first purchase, and ends at the newest final block.

It exits with 3 if anything differs or could not be checked. If it is stopped, run it again, and it goes on from there."
)]
#[command(mut_arg("rpc", |rpc| rpc.required(true).help(
    "An EVM or Solana node that keeps old state. Repeat it for each network, and for a node to fall back on"
)))]
pub struct Options {
    #[command(flatten)]
    nodes: NodeUrls,
    #[command(flatten)]
    period: Period,
    /// Print CSV in place of a table
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

pub async fn run(operator: &Operator, options: &Options, output: Output) -> Result<Ending, BoxError> {
    let period = options.period.filter()?;
    let nodes = Nodes::connect(options.nodes.urls()).await?;
    if nodes.networks().is_empty() && nodes.silent().is_empty() {
        return Err("the books cannot be checked with no node. Name one with --rpc URL".into());
    }
    if nodes.networks().is_empty() {
        return Err(format!("the books could not be checked: {}", nodes.silent().join("; ")).into());
    }
    nodes.silent().iter().for_each(|silent| eprintln!("warning: {}", as_text(silent)));
    let line = ProgressLine::default();
    let report = Reconciliation::new(operator, &nodes)
        .since(period.since)
        .until(period.until)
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
    Ok(if report.needs_attention() { Ending::NeedsAttention } else { Ending::Done })
}

fn cache_folder() -> Option<PathBuf> {
    let named = |variable| env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    let cache =
        named("XDG_CACHE_HOME").or(named("LOCALAPPDATA")).or(named("HOME").map(|home| home.join(".cache")));
    Some(cache?.join("x402-idempotency").join("reconcile"))
}
