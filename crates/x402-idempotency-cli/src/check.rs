//! Checks a set-up before money flows.

use clap::Args;
use serde_json::json;
use x402_idempotency::BoxError;

use crate::{
    arguments::Arguments,
    output::{Ending, Output},
    report::span,
    store,
};

#[derive(Args)]
pub struct Options {
    /// Create the SQL file and tables if they are missing
    #[arg(long)]
    pub create: bool,
}

pub async fn run(arguments: &Arguments, _options: &Options, output: Output) -> Result<Ending, BoxError> {
    let seller = store::open(arguments).await?;
    let age = seller.store().age().await?;
    let mut lines = vec![format!("The store answers. It was created or last wiped {} ago.", span(age))];
    lines.extend(seller.warnings().iter().map(|warning| format!("warning: {warning}.")));
    if seller.warnings().is_empty() {
        lines.push("No setting that it shows puts records at risk.".to_owned());
    }
    output
        .print(&json!({ "age_seconds": age.as_secs(), "warnings": seller.warnings() }), &lines.join("\n"))?;
    Ok(if seller.warnings().is_empty() { Ending::Done } else { Ending::NeedsAttention })
}
