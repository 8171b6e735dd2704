//! Compares the ledger with the chain.

use clap::Args;
use x402_idempotency::{BoxError, operator::Operator};

use crate::output::{Ending, Output};

#[derive(Args)]
pub struct Options {}

pub async fn run(_: &Operator, _: &Options, _: Output) -> Result<Ending, BoxError> {
    Err("reconcile is not built yet".into())
}
