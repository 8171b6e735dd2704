//! The first screen.

use std::time::SystemTime;

use axum::http::StatusCode;
use maud::{Markup, html};
use x402_idempotency::{
    ledger::{Day, Filter, Token},
    operator::{AssetFigures, Figures, OperatorError, Sum},
};

use super::{Source, attention, chart, failure, filter, list};
use crate::{
    layout::Page,
    words::{command, counted, foreign, number, shortened},
};

const PERIODS: [(u32, &str); 4] = [(1, "Today"), (7, "7 days"), (30, "30 days"), (90, "90 days")];
const USUAL_DAYS: u32 = 30;
const MOST_DAYS: u32 = 366;
const LATEST: usize = 8;

/// Each asset's figures, and how to write its amounts.
pub(super) type Assets<'a> = [(&'a AssetFigures, Token)];

pub(super) async fn page(source: &Source, days: Option<u32>) -> Page {
    let (days, tomorrow) = (days.unwrap_or(USUAL_DAYS).clamp(1, MOST_DAYS), Day::of(SystemTime::now()).0 + 1);
    let period = Day(tomorrow.saturating_sub(days))..Day(tomorrow);
    let (all, undelivered) = (Filter::default(), filter(|it| it.undelivered = true));
    let (books, open) = tokio::join!(
        async {
            tokio::try_join!(
                source.operator.figures(Some(period.start.start()), Some(period.end.start())),
                source.latest(&all, None, LATEST),
                source.latest(&undelivered, None, attention::SHOWN),
            )
        },
        source.operator.open_purchases(),
    );
    let (read, mut assets) = (books.as_ref().ok(), Vec::new());
    for asset in read.iter().flat_map(|(figures, ..)| &figures.assets) {
        assets.push((asset, source.tokens.find(asset.network.as_deref(), asset.asset.as_deref()).await));
    }
    let mut jobs = Vec::new();
    if let Ok(open) = &open {
        jobs.extend(attention::in_store(source, open).await);
    }
    if let Some((figures, _, owed)) = read {
        jobs.extend(attention::in_ledger(source, figures, &assets, owed).await);
    }
    let failures = [books.as_ref().err(), open.as_ref().err()].into_iter().flatten();
    let failures: Vec<_> = failures.filter(|error| !matches!(error, OperatorError::NoLedger)).collect();
    let sold = read.filter(|(figures, ..)| figures.sales_ever > 0);

    let content = html! {
        .heading {
            h1 { "Overview" }
            @if sold.is_some() {
                nav aria-label="Period" {
                    @for (length, name) in PERIODS {
                        a href={ "?days=" (length) } aria-current=[(length == days).then_some("page")] { (name) }
                    }
                }
            }
        }
        @for error in &failures { (failure(error)) }
        @match &books {
            Ok((figures, ..)) if figures.sales_ever > 0 => (tiles(figures, &assets)),
            Ok(_) => (no_sales()),
            Err(OperatorError::NoLedger) => (no_ledger()),
            Err(_) => {},
        }
        .columns {
            (attention::section(&jobs, failures.is_empty()))
            @if let Some((figures, latest, _)) = sold {
                div {
                    (chart::section(figures, period))
                    @if figures.count(|it| it.sales) > 0 { (by_asset(&assets)) }
                    section {
                        .heading { h2 { "Latest sales" } a href="?list=all" { "All sales" } }
                        (list::table(source, latest).await)
                    }
                }
            }
        }
    };
    let status = if failures.is_empty() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    Page::new("Overview", content).with_status(status)
}

fn tiles(figures: &Figures, assets: &Assets) -> Markup {
    html! {
        dl.tiles {
            div { dt { "Sales" } dd #sales { (number(figures.count(|it| it.sales))) } }
            div { dt { "Revenue" } dd #revenue { (amounts(assets, |it| it.sales)) } }
            div { dt { "Retried, and charged once" } dd #retried { (number(figures.count(|it| it.retried))) } }
            div { dt { "Saved for buyers" } dd #saved { (amounts(assets, |it| it.retried)) } }
        }
    }
}

/// Amounts of different assets are never added, so each has a line, with its name where there are several.
pub(super) fn amounts(assets: &Assets, kind: fn(&AssetFigures) -> Sum) -> Markup {
    let present: Vec<_> = assets.iter().filter(|(asset, _)| kind(asset).count > 0).collect();
    html! {
        @for (asset, token) in &present {
            span.amount.several[present.len() > 1] {
                (token.show(kind(asset).amount))
                @if present.len() > 1 { " " small { (name(asset, *token)) } }
                @if let unknown @ 1.. = kind(asset).without_amount {
                    " " small { "and " (counted(unknown, "sale", "sales")) " of unknown amount" }
                }
            }
        }
        @if present.is_empty() { "0" }
    }
}

fn name(asset: &AssetFigures, token: Token) -> Markup {
    html! {
        @if token.symbol.is_none() { "of " (shortened(asset.asset.as_deref().unwrap_or("no known token"))) " " }
        "on " (foreign(asset.network.as_deref().unwrap_or("no known network")))
    }
}

fn by_asset(assets: &Assets) -> Markup {
    html! {
        section {
            h2 { "By asset" }
            table {
                thead { tr { th { "Asset" } th { "Sales" } th { "Revenue" } th { "Of which refunded" } } }
                tbody {
                    @for (asset, token) in assets.iter().filter(|(asset, _)| asset.sales.count > 0) {
                        tr {
                            td data-name="Asset" { span { (token.symbol.unwrap_or("Tokens")) " " (name(asset, *token)) } }
                            td data-name="Sales" { (number(asset.sales.count)) }
                            td data-name="Revenue" { (token.show(asset.sales.amount)) }
                            td data-name="Refunded" { (token.show(asset.refunded.amount)) }
                        }
                    }
                }
            }
        }
    }
}

fn no_sales() -> Markup {
    html! {
        section {
            h2 { "No sales yet" }
            p { "Buy something from your seller, and reload this page. A sale appears as soon as its payment settles." }
            p { "If you have sold already, see that this is the seller's own store and ledger, and check its set-up:" }
            (command("check"))
        }
    }
}

fn no_ledger() -> Markup {
    html! {
        section {
            h2 { "There is no ledger" }
            p { "Sales are kept in a ledger, so only stuck purchases are shown. Give the seller one, and name it here too:" }
            (command("dashboard --ledger \"$LEDGER_URL\""))
        }
    }
}
