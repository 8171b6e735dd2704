mod proxy;

use std::{num::NonZeroU64, process::ExitCode};

use clap::{ArgGroup, Args, Parser, Subcommand};

pub use self::proxy::ProxyOptions;
use crate::{
    books::Erasing, check, dashboard, inspect::Name, payout, reconcile, refund, sales::Query, status,
};

/// Looks after the purchases and the books of an x402-idempotency seller.
#[derive(Parser)]
#[command(
    name = "x402-idempotency",
    version,
    after_help = "Exit status: 0 done, 1 failed or refused, 2 wrong usage, 3 a warning or still unresolved."
)]
pub struct Arguments {
    /// The seller's store, with the same parameters: redis://…, sqlite://PATH or postgres://…. By default, x402.db in this folder
    #[arg(long, global = true, value_name = "URL", env = "X402_IDEMPOTENCY_STORE", hide_env_values = true)]
    pub store: Option<String>,
    /// The seller's ledger: sqlite://PATH or postgres://…. The commands for the books look in the store's database by default
    #[arg(long, global = true, value_name = "URL", env = "X402_IDEMPOTENCY_LEDGER", hide_env_values = true)]
    pub ledger: Option<String>,
    /// The seller's body store: file:///PATH or s3://BUCKET/PREFIX. By default, the folder beside a SQLite store
    #[arg(long, global = true, value_name = "URL", env = "X402_IDEMPOTENCY_BODIES", hide_env_values = true)]
    pub bodies: Option<String>,
    /// Print JSON in place of tables
    #[arg(long, global = true)]
    pub json: bool,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Check a set-up before money flows. It charges nothing
    Check(check::Options),
    /// Show the figures of a period, and what needs attention
    Status(status::Options),
    /// Serve the same as read-only pages for a browser
    Dashboard(dashboard::Options),
    /// List the unresolved purchases, oldest first
    List,
    /// Show one purchase
    Show(Name),
    /// Resolve an unresolved purchase, from the chain or by hand
    Resolve(ResolveOptions),
    /// List sales, oldest first, with totals
    Sales(Box<Query>),
    /// Compare the sales of a period with the transfers on the chain
    Reconcile(Box<reconcile::Options>),
    /// Write the refunds that are owed as a file for a wallet's batch tool
    Payout(payout::Options),
    /// Record that you refunded a sale, or correct that record. It sends no money
    Refunded(refund::Options),
    /// Delete a payer's stored responses and labels
    Erase(Erasing),
    /// Stand in front of a seller's app in any language, so that a purchase is charged once
    Proxy(Box<ProxyOptions>),
}

#[derive(Args)]
#[command(group = ArgGroup::new("way").required(true).multiple(true).args(["rpc", "settled", "release"]))]
pub struct ResolveOptions {
    #[command(flatten)]
    pub name: Name,
    /// Ask this EVM or Solana node, and act on what it proves
    #[arg(long, value_name = "URL")]
    pub rpc: Option<String>,
    /// With --rpc, count a transfer once it is this many blocks deep. On Solana, more than 1 means finalized
    #[arg(long, value_name = "BLOCKS", conflicts_with_all = ["settled", "release"])]
    pub confirmations: Option<NonZeroU64>,
    /// Record that this transaction paid for it. At a terminal, it asks first
    #[arg(long, value_name = "TRANSACTION", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    #[arg(conflicts_with_all = ["rpc", "release"])]
    pub settled: Option<String>,
    /// Forget it, so that its buyer can pay anew. It needs --rpc, with a node that proves it unpaid, or --force
    #[arg(long)]
    pub release: bool,
    /// With --release, even with no proof that it is unpaid. The buyer may then pay twice
    #[arg(long, requires = "release", conflicts_with = "settled")]
    pub force: bool,
    /// Do not ask first
    #[arg(long, short)]
    pub yes: bool,
}

impl Arguments {
    /// Reads the command line, or prints help or a complaint and returns the status to exit with.
    pub fn read() -> Result<Self, ExitCode> {
        Self::try_parse().map_err(|error| {
            if !error.use_stderr() {
                let _ = error.print();
                return ExitCode::SUCCESS;
            }
            // The complaint quotes a misplaced argument, and a URL can hold a password.
            let mut complaint = error.to_string();
            for argument in std::env::args_os() {
                if let Some((_, secret)) = argument.to_string_lossy().split_once("://")
                    && !secret.is_empty()
                {
                    complaint = complaint.replace(&format!("://{secret}"), "://...");
                }
            }
            eprint!("{complaint}");
            ExitCode::from(2)
        })
    }
}
