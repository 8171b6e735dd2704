//! Writes the refunds that are owed as a file for a wallet's batch tool.

use std::time::{Duration, SystemTime};

use clap::Args;
use serde_json::{Value, json};
use x402_idempotency::{
    BoxError,
    ledger::Filter,
    operator::{Operator, Payout},
    store::Key,
};

use crate::{
    nodes::NodeUrls,
    output::{Ending, Output, as_text},
    sales::time,
};

/// A response that is on its way counts as undelivered. By default that can take 10 minutes, and its retry 15 more.
const TOO_NEW: Duration = Duration::from_secs(30 * 60);

#[derive(Args)]
pub struct Options {
    /// The network to write it for, such as eip155:8453, if refunds are owed on several
    #[arg(long)]
    network: Option<String>,
    /// For the sales before this time, in UTC: a date, RFC 3339, or a span back from now. By default, 30m
    #[arg(long, value_name = "TIME", value_parser = time::moment)]
    until: Option<SystemTime>,
    #[command(flatten)]
    nodes: NodeUrls,
}

pub async fn run(operator: &Operator, options: &Options, output: Output) -> Result<Ending, BoxError> {
    let until = options.until.unwrap_or_else(|| SystemTime::now() - TOO_NEW);
    if options.until.is_none() {
        let mut newest = Filter::default();
        (newest.since, newest.undelivered) = (Some(until), true);
        if !operator.latest_sales(&newest, None, 1).await?.is_empty() {
            eprintln!(
                "note: the sales of the last 30 minutes may yet be served, and are left out. --until 0s adds them"
            );
        }
    }
    // Read first, or a sale that is booked between the two would be in neither.
    let open = operator.open_purchases().await?;
    let is_behind = open.has_more || open.unbooked.iter().any(|purchase| purchase.as_sale().time < until);
    let payout = choose(operator.payouts(until).await?, options.network.as_deref())?;
    match output {
        Output::Json => output.print(&json(&payout), "")?,
        Output::Table if payout.lines.is_empty() => {}
        Output::Table => {
            let csv = payout.to_csv(&options.nodes.tokens().await?).await;
            let csv =
                csv.map_err(|error| format!("{error}. Name a node of {} with --rpc URL", payout.network))?;
            output.print(&json(&payout), csv.trim_end())?;
        }
    }
    let (transfers, sales) = (payout.lines.len(), payout.lines.iter().map(|line| line.sales).sum::<u64>());
    if transfers > 0 {
        eprintln!("Send these on {}. Transfers: {transfers}. Sales: {sales}.", as_text(&payout.network));
    } else if payout.left_out.is_empty() {
        eprintln!("No refund is owed for this period.");
    }
    for key in &payout.fulfilled {
        eprintln!("warning: {key} is in the file, but was fulfilled, so its buyer has what your hook gave");
    }
    for key in &payout.left_out {
        eprintln!(
            "warning: {key} is left out, since it is on no chain, or its amount, payer or asset is unknown or malformed"
        );
    }
    if is_behind {
        eprintln!(
            "warning: sales of this period wait for the ledger, so the file may have too many or too few. Let the seller book them, and write it again"
        );
    }
    Ok(if payout.fulfilled.is_empty() && payout.left_out.is_empty() && !is_behind {
        Ending::Done
    } else {
        Ending::NeedsAttention
    })
}

/// A wallet sends a file on one network, and an address can be another token on the next.
fn choose(mut payouts: Vec<Payout>, network: Option<&str>) -> Result<Payout, String> {
    let payable = payouts.iter().filter(|it| !it.lines.is_empty());
    let owed_on = payable.map(|it| format!("'{}'", it.network)).collect::<Vec<_>>().join(", ");
    payouts.retain(|it| network.is_none_or(|network| it.network.eq_ignore_ascii_case(network.trim())));
    let is_misnamed = payouts.is_empty() && !owed_on.is_empty();
    let (mut payable, unpayable): (Vec<_>, Vec<_>) = payouts.into_iter().partition(|it| !it.lines.is_empty());
    if payable.len() > 1 || is_misnamed {
        return Err(format!(
            "refunds are owed on {owed_on}. A file is for one network, so name one of those with --network"
        ));
    }
    let mut payout = payable.pop().unwrap_or_default();
    payout.left_out.extend(unpayable.into_iter().flat_map(|it| it.left_out));
    Ok(payout)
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
