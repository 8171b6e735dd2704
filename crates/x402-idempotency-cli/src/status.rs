//! The figures of a period, and what needs attention whenever it began.

use clap::Args;
use serde_json::{Value, json};
use x402_idempotency::{
    BoxError,
    ledger::{Filter, Token},
    operator::{AssetFigures, Figures, OpenPurchases, Operator, OperatorError, Sum},
};

use crate::{
    nodes::NodeUrls,
    output::{Ending, Output, table},
    report::{date, span, unix_seconds},
    sales::Period,
};

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    period: Period,
    #[command(flatten)]
    nodes: NodeUrls,
}

struct Status {
    period: Filter,
    /// `None` with no ledger.
    figures: Option<Figures>,
    assets: Vec<(AssetFigures, Token)>,
    open: OpenPurchases,
}

pub async fn run(operator: &Operator, options: &Options, output: Output) -> Result<Ending, BoxError> {
    let (period, tokens) = (options.period.filter()?, options.nodes.tokens().await?);
    let figures = match operator.figures(period.since, period.until).await {
        Err(OperatorError::NoLedger) => None,
        figures => Some(figures?),
    };
    let mut assets = Vec::new();
    for asset in figures.iter().flat_map(|figures| &figures.assets) {
        assets.push((asset.clone(), tokens.find(asset.network.as_deref(), asset.asset.as_deref()).await));
    }
    let status = Status { period, figures, assets, open: operator.open_purchases().await? };
    output.print(&status.json(), &format!("{}\n\n{}", status.sold(), status.waiting()))?;
    Ok(Ending::Done)
}

impl Status {
    fn count(&self, kind: fn(&AssetFigures) -> Sum) -> Option<u64> {
        self.figures.as_ref().map(|figures| figures.count(kind))
    }

    fn json(&self) -> Value {
        let oldest = self.open.unresolved.first();
        json!({
            "since": self.period.since.map(unix_seconds),
            "until": self.period.until.map(unix_seconds),
            "sales": self.count(|it| it.sales),
            "purchases_retried": self.count(|it| it.retried),
            "refunded": self.count(|it| it.refunded),
            "unprotected": self.count(|it| it.unprotected),
            "undelivered": self.count(|it| it.owed),
            "unfulfilled": self.figures.as_ref().and_then(|figures| figures.unfulfilled),
            "unresolved": self.open.unresolved.len(),
            "oldest_unresolved":
                oldest.map(|it| json!({ "key": it.key().to_string(), "claimed_at": unix_seconds(it.claimed_at()) })),
            "unbooked": self.open.unbooked.len(),
            "unreadable": self.open.unreadable,
            "has_more_open": self.open.has_more,
            "assets": self.assets.iter().map(|(asset, token)| asset_json(asset, *token)).collect::<Value>(),
        })
    }

    fn sold(&self) -> String {
        let Some(sales) = self.count(|it| it.sales) else {
            return "There is no ledger, so no sale is counted. If the seller has one, name it with --ledger URL.".into();
        };
        let since = self.period.since.map_or_else(|| "the first sale".to_owned(), date);
        let heading =
            format!("From {since} until {}", self.period.until.map_or_else(|| "now".to_owned(), date));
        if sales == 0 {
            return format!("{heading}: no sales.");
        }
        let headings = ["NETWORK", "ASSET", "SALES", "REVENUE", "REFUNDED", "RETRIED", "SAVED FOR BUYERS"];
        let mut rows = vec![headings.map(str::to_owned)];
        for (asset, token) in self.assets.iter().filter(|(asset, _)| asset.sales.count > 0) {
            let [network, name] =
                [&asset.network, &asset.asset].map(|it| it.as_deref().unwrap_or("-").to_owned());
            let [revenue, refunded, saved] =
                [asset.sales, asset.refunded, asset.retried].map(|it| money(it, *token));
            let [sales, retried] = [asset.sales, asset.retried].map(|it| it.count.to_string());
            rows.push([
                network,
                token.symbol.map_or(name, str::to_owned),
                sales,
                revenue,
                refunded,
                retried,
                saved,
            ]);
        }
        format!("{heading}:\n{}", table(&rows))
    }

    fn waiting(&self) -> String {
        let row = |name: &str, count: u64, detail: String, command: &str| {
            let next = if count > 0 && !command.is_empty() {
                format!("x402-idempotency {command}")
            } else {
                String::new()
            };
            [name.to_owned(), count.to_string(), detail, next]
        };
        let oldest = self.open.unresolved.first().map(|it| it.claimed_at().elapsed().unwrap_or_default());
        let oldest = oldest.map(|age| format!("the oldest for {}", span(age))).unwrap_or_default();
        let mut rows = vec![row("Stuck purchases", self.open.unresolved.len() as u64, oldest, "list")];
        if let Some(figures) = &self.figures {
            let owed = self.assets.iter().filter(|(asset, _)| asset.owed.count > 0);
            let owed = owed.map(|(asset, token)| money(asset.owed, *token)).collect::<Vec<_>>().join(", ");
            rows.push(row("Refunds owed", figures.count(|it| it.owed), owed, "payout"));
            let hookless = if figures.unfulfilled.is_none() { "no hook has been called" } else { "" };
            let unfulfilled = figures.unfulfilled.unwrap_or(0);
            rows.push(row("Fulfilments that wait", unfulfilled, hookless.into(), "sales --unfulfilled"));
            let unprotected = figures.count(|it| it.unprotected);
            rows.push(row(
                "Unprotected payments",
                unprotected,
                "in the period".into(),
                "reconcile --rpc URL",
            ));
        }
        let rare = [
            ("Sales that wait for the ledger", self.open.unbooked.len(), ""),
            ("Unreadable records", self.open.unreadable, "list"),
        ];
        let rare = rare.into_iter().filter(|(_, count, _)| *count > 0);
        rows.extend(rare.map(|(name, count, command)| row(name, count as u64, String::new(), command)));
        let more =
            if self.open.has_more { "\nThe store has more open purchases than were read." } else { "" };
        table(&rows) + more
    }
}

fn money(sum: Sum, token: Token) -> String {
    match sum.without_amount {
        0 => token.show(sum.amount),
        unknown => format!("{} and {unknown} of unknown amount", token.show(sum.amount)),
    }
}

fn asset_json(asset: &AssetFigures, token: Token) -> Value {
    let sum = |sum: Sum| {
        json!({
            "count": sum.count,
            "amount": sum.amount.to_string(),
            "token_amount": token.decimals.map(|decimals| sum.amount.in_tokens(decimals)),
            "without_amount": sum.without_amount,
        })
    };
    json!({
        "network": asset.network,
        "asset": asset.asset,
        "token": token.symbol,
        "decimals": token.decimals,
        "sales": sum(asset.sales),
        "refunded": sum(asset.refunded),
        "retried": sum(asset.retried),
        "unprotected": sum(asset.unprotected),
        "undelivered": sum(asset.owed),
    })
}
