//! What waits for the seller, each with the command that deals with it.

use maud::{Markup, html};
use x402_idempotency::{
    ledger::Sale,
    operator::{Figures, OpenPurchases},
    store::Key,
};

use super::{
    Source,
    overview::{Assets, amounts},
};
use crate::words::{age, command, counted, price, shortened};

/// How many purchases of each kind are named.
pub(super) const SHOWN: usize = 3;
/// A purchase is open for a moment after each sale, which is no news.
const USUAL_BOOKING_SECONDS: u64 = 300;

pub(super) fn section(jobs: &[Markup], is_complete: bool) -> Markup {
    html! {
        section #attention {
            h2 { "Needs attention" }
            @for job in jobs { article { (job) } }
            @if !is_complete {
                p { "There may be more than could be read." }
            } @else if jobs.is_empty() {
                p { "Nothing needs attention." }
            } @else {
                p.note { "Run a command with the same store and ledger as this dashboard." }
            }
        }
    }
}

pub(super) fn resolve_command(key: Key) -> Markup {
    command(&format!("resolve {key} --rpc \"$RPC_URL\""))
}

pub(super) async fn in_store(source: &Source, open: &OpenPurchases) -> Vec<Markup> {
    let mut jobs = Vec::new();
    if let Some(oldest) = open.unresolved.first() {
        let sales: Vec<_> = open.unresolved.iter().take(SHOWN).map(|purchase| purchase.as_sale()).collect();
        jobs.push(html! {
            h3 { (counted(open.unresolved.len() as u64, "purchase is stuck", "purchases are stuck")) }
            p { "Nobody heard whether the payment settled. The oldest has waited " (age(oldest.claimed_at())) "." }
            (named(source, &sales).await)
            (resolve_command(oldest.key()))
            @if open.unresolved.len() > 1 { (command("list")) }
        });
    }
    let is_late =
        |time: std::time::SystemTime| time.elapsed().unwrap_or_default().as_secs() > USUAL_BOOKING_SECONDS;
    if let late @ 1.. = open.unbooked.iter().filter(|purchase| is_late(purchase.claimed_at())).count() {
        jobs.push(html! {
            h3 { (counted(late as u64, "sale waits", "sales wait")) " for the ledger" }
            p { "The figures may lack them. See that the seller is running, and can reach its ledger." }
            (command("check"))
        });
    }
    if open.unreadable > 0 || open.has_more {
        jobs.push(html! {
            h3 { "Some open purchases were not read" }
            p { "They are corrupt, or from a later release, or too many for this page." }
            (command("list"))
        });
    }
    jobs
}

pub(super) async fn in_ledger(
    source: &Source,
    figures: &Figures,
    assets: &Assets<'_>,
    owed: &[Sale],
) -> Vec<Markup> {
    let mut jobs = Vec::new();
    if let count @ 1.. = figures.count(|it| it.owed) {
        jobs.push(html! {
            h3 { (counted(count, "refund is owed", "refunds are owed")) }
            p { "Paid and not delivered: " (amounts(assets, |it| it.owed)) }
            (named(source, owed).await)
            @if count > owed.len() as u64 { p { a href="?list=owed" { "All that are owed" } } }
            p { "Write the file for your wallet, send the money, and record it:" }
            (command("payout > refunds.csv"))
            (command("refunded --batch --transaction \"$REFUND\" --rpc \"$RPC_URL\""))
        });
    }
    if let Some(count @ 1..) = figures.unfulfilled {
        jobs.push(html! {
            h3 { (counted(count, "fulfilment waits", "fulfilments wait")) }
            p { "The seller calls its hook again until that succeeds. If this stays, its log says why." }
            (command("sales --unfulfilled"))
        });
    }
    if let count @ 1.. = figures.count(|it| it.unprotected) {
        jobs.push(html! {
            h3 { (counted(count, "payment", "payments")) " passed unprotected" }
            p { "Only a receipt shows that these were paid, and a retry pays again. Compare them with the chain:" }
            (command("reconcile --rpc \"$RPC_URL\""))
        });
    }
    jobs
}

async fn named(source: &Source, sales: &[Sale]) -> Markup {
    html! {
        ul {
            @for sale in sales {
                li {
                    a href={ "?purchase=" (sale.key) } { (price(source.token_of(sale).await, &sale.amount)) }
                    @if let Some(payer) = &sale.payer { " from " (shortened(payer)) }
                    ", " (age(sale.time)) " ago"
                }
            }
        }
    }
}
