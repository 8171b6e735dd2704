//! Writes the refunds that are owed as a file for a wallet's batch tool.

use std::time::{Duration, SystemTime};

use clap::Args;
use serde_json::{Value, json};
use x402_idempotency::{
    BoxError,
    operator::{Operator, Payout},
    store::Key,
};

use crate::{
    nodes::NodeUrls,
    output::{Ending, Output, as_text},
    sales::Period,
};

/// A response that is on its way counts as undelivered, and a buyer who lost one retries soon.
const TOO_NEW: Duration = Duration::from_secs(10 * 60);

#[derive(Args)]
pub struct Options {
    /// The network to write it for, such as eip155:8453, if refunds are owed on several
    #[arg(long)]
    network: Option<String>,
    #[command(flatten)]
    period: Period,
    #[command(flatten)]
    nodes: NodeUrls,
}

pub async fn run(operator: &Operator, options: &Options, output: Output) -> Result<Ending, BoxError> {
    let mut filter = options.period.filter()?;
    let cut_off = SystemTime::now() - TOO_NEW;
    if filter.until.is_none() {
        let mut newest = filter.clone();
        (newest.since, newest.undelivered, filter.until) = (Some(cut_off), true, Some(cut_off));
        if !operator.latest_sales(&newest, None, 1).await?.is_empty() {
            eprintln!(
                "note: the sales of the last 10 minutes may yet be served, and are left out. --until 0s adds them"
            );
        }
    }
    let Some(payout) = choose(operator.payouts(&filter).await?, options.network.as_deref())? else {
        eprintln!("No refund is owed for this period.");
        if let Output::Json = output {
            output.print(&json(&Payout::default()), "")?;
        }
        return Ok(Ending::Done);
    };
    let csv = match output {
        Output::Json => String::new(),
        Output::Table => {
            let csv = payout.to_csv(&options.nodes.tokens().await?).await;
            csv.map_err(|error| format!("{error}. Name a node of {} with --rpc URL", payout.network))?
        }
    };
    output.print(&json(&payout), csv.trim_end())?;
    let sales: u64 = payout.lines.iter().map(|line| line.sales).sum();
    eprintln!(
        "Send these on {}. Transfers: {}. Sales: {sales}.",
        as_text(&payout.network),
        payout.lines.len()
    );
    for key in &payout.fulfilled {
        eprintln!("warning: {key} is in the file, but was fulfilled, so its buyer has what your hook gave");
    }
    for key in &payout.left_out {
        eprintln!("warning: {key} is left out, since its amount, payer or asset is unknown or malformed");
    }
    Ok(if payout.fulfilled.is_empty() && payout.left_out.is_empty() {
        Ending::Done
    } else {
        Ending::NeedsAttention
    })
}

/// A wallet sends a file on one network, and an address can be another token on the next.
fn choose(mut payouts: Vec<Payout>, network: Option<&str>) -> Result<Option<Payout>, String> {
    let owed_on = payouts.iter().map(|it| format!("'{}'", it.network)).collect::<Vec<_>>().join(", ");
    payouts.retain(|it| network.is_none_or(|network| it.network.eq_ignore_ascii_case(network.trim())));
    if payouts.len() == 1 || owed_on.is_empty() {
        Ok(payouts.pop())
    } else {
        Err(format!(
            "refunds are owed on {owed_on}. A file is for one network, so name one of those with --network"
        ))
    }
}

fn json(payout: &Payout) -> Value {
    let keys = |keys: &[Key]| keys.iter().map(Key::to_string).collect::<Value>();
    let lines = payout.lines.iter().map(
        |it| json!({ "asset": it.asset, "payer": it.payer, "amount": it.amount.to_string(), "sales": it.sales }),
    );
    json!({
        "network": Some(&payout.network).filter(|network| !network.is_empty()),
        "lines": lines.collect::<Value>(),
        "left_out": keys(&payout.left_out),
        "fulfilled": keys(&payout.fulfilled),
    })
}
