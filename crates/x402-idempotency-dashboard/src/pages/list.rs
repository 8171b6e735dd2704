//! Sales in a table, the newest first.

use maud::{Markup, html};
use x402_idempotency::{
    ledger::{Filter, Sale},
    operator::OperatorError,
    store::Key,
};

use super::{Source, filter};
use crate::{
    layout::Page,
    words::{foreign, moment, price, shortened},
};

const PAGE_SIZE: usize = 50;

pub(super) async fn page(
    source: &Source,
    only_owed: bool,
    before: Option<Key>,
) -> Result<Page, OperatorError> {
    let (title, link) = if only_owed { ("Refunds owed", "?list=owed") } else { ("All sales", "?list=all") };
    let sales = read(source, &filter(|it| it.undelivered = only_owed), before).await?;
    let content = html! {
        h1 { (title) }
        section { @if sales.is_empty() { p { "There are none." } } @else { (paged(source, &sales, link).await) } }
    };
    Ok(Page::new(title, content))
}

/// A page from before the sale with that id, and one more sale if there is a next page.
pub(super) async fn read(
    source: &Source,
    wanted: &Filter,
    before: Option<Key>,
) -> Result<Vec<Sale>, OperatorError> {
    let before = match before {
        Some(id) => source.latest(&filter(|it| it.id = Some(id)), None, 1).await?.pop(),
        None => None,
    };
    source.latest(wanted, before.as_ref(), PAGE_SIZE + 1).await
}

pub(super) async fn paged(source: &Source, sales: &[Sale], link: &str) -> Markup {
    let shown = sales.get(..PAGE_SIZE).unwrap_or(sales);
    html! {
        (table(source, shown).await)
        @if let Some(last) = shown.last().filter(|_| sales.len() > PAGE_SIZE) {
            p { a rel="next" href={ (link) "&before=" (last.id) } { "Older sales" } }
        }
    }
}

pub(super) async fn table(source: &Source, sales: &[Sale]) -> Markup {
    html! {
        table {
            thead { tr { th { "Time" } th { "Amount" } th { "Route" } th { "Payer" } th { "State" } } }
            tbody {
                @for sale in sales {
                    tr {
                        td.whole data-name="Time" {
                            a href={ "?purchase=" (sale.id) } title={ "Key " (sale.key) } { (moment(sale.time)) }
                        }
                        td data-name="Amount" { (price(source.token_of(sale).await, &sale.amount)) }
                        td data-name="Route" { (foreign(sale.route.as_deref().unwrap_or("-"))) }
                        td.whole data-name="Payer" { (shortened(sale.payer.as_deref().unwrap_or("-"))) }
                        td.warning[sale.is_owed_a_refund()] data-name="State" {
                            (state(sale)) @if sale.retried { ", retried" }
                        }
                    }
                }
            }
        }
    }
}

fn state(sale: &Sale) -> &'static str {
    match (&sale.refund, sale.delivered) {
        (Some(_), _) => "refunded",
        (None, Some(true)) => "delivered",
        (None, Some(false)) => "not delivered",
        (None, None) if sale.unprotected => "unprotected",
        (None, None) => "paid",
    }
}
