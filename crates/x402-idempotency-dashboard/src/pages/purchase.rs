//! The story of one purchase. It is told from the fields of a sale, which hold no response and no identifier.

use maud::{Markup, html};
use x402_idempotency::{
    ledger::{Amount, Sale, Token},
    operator::{Inspection, OperatorError, Standing},
    store::Key,
};

use super::{Source, attention::resolve_command, failure, filter, not_found, search_link};
use crate::{
    layout::Page,
    words::{command, foreign, moment, price},
};

/// A key recurs only after its record has gone, or for a buyer that names no purchase.
const MOST_SALES: usize = 20;

pub(super) async fn page(source: &Source, name: Key) -> Result<Page, OperatorError> {
    Ok(match find(source, name).await? {
        Some(page) => page,
        None => not_found().await,
    })
}

/// `name` is a purchase's key or a sale's id.
pub(super) async fn find(source: &Source, name: Key) -> Result<Option<Page>, OperatorError> {
    let mut sales = source.latest(&filter(|it| it.id = Some(name)), None, 1).await?;
    if sales.is_empty() {
        sales = source.latest(&filter(|it| it.key = Some(name)), None, MOST_SALES).await?;
    }
    let (record, store_failure) = match source.operator.inspect(name).await {
        Err(error) if !sales.is_empty() => (None, Some(failure(&error))),
        record => (record?, None),
    };
    let unbooked = record.filter(|record| sales.iter().all(|sale| sale.id != record.as_sale().id));
    if sales.is_empty() && unbooked.is_none() {
        return Ok(None);
    }
    let content = html! {
        h1 { "Purchase" }
        @if let Some(failure) = store_failure { (failure) }
        @if let Some(record) = &unbooked {
            @let sale = record.known_sale();
            (told(story_in_store(record, &sale, source.token_of(&sale).await), &sale))
        }
        @for sale in &sales { (told(story(sale, source.token_of(sale).await), sale)) }
    };
    Ok(Some(Page::new("Purchase", content)))
}

fn told(story: Markup, sale: &Sale) -> Markup {
    let searchable = [
        ("Payer", &sale.payer),
        ("Transaction", &sale.transaction),
        ("Refund", &sale.refund),
        ("Label", &sale.label),
    ];
    let plain = [
        ("Recipient", &sale.recipient),
        ("Network", &sale.network),
        ("Asset", &sale.asset),
        ("Scheme", &sale.scheme),
    ];
    html! {
        section {
            ol.story { (story) }
            dl.facts {
                @for (name, text) in searchable {
                    @if let Some(text) = text { dt { (name) } dd { a href=(search_link(text)) { (foreign(text)) } } }
                }
                @for (name, text) in plain {
                    @if let Some(text) = text { dt { (name) } dd { (foreign(text)) } }
                }
                @if !sale.namespace.is_empty() { dt { "Namespace" } dd { (foreign(&sale.namespace)) } }
                dt { "Key" } dd { (sale.key) }
            }
        }
    }
}

fn what_for(sale: &Sale) -> Markup {
    html! {
        @if let Some(route) = &sale.route {
            " for " (foreign(sale.method.as_deref().unwrap_or_default())) " " (foreign(route))
        }
        " at " span.whole { (moment(sale.time)) } "."
    }
}

fn paid(sale: &Sale, token: Token) -> Markup {
    html! {
        li {
            strong { "Paid." } " The buyer paid " (price(token, &sale.amount)) (what_for(sale))
            @if sale.recovered { " The facilitator's answer was lost, and the payment was found later." }
        }
    }
}

fn story(sale: &Sale, token: Token) -> Markup {
    html! {
        (paid(sale, token))
        @if sale.unprotected {
            li.warning { strong { "Unprotected." } " Only a receipt shows this payment, and a retry would pay again." }
        }
        @if sale.orphaned {
            li.warning { strong { "Orphaned." } " Its record was gone when it settled, so the buyer may have paid twice." }
        }
        @match sale.delivered {
            Some(true) => li {
                strong { "Delivered." } " The whole response left the server"
                @if let Some(status) = sale.status { ", with status " (status) } "."
                @if sale.resent { " It went to somebody who sent the payment again, who may not be its buyer." }
            },
            Some(false) => li.warning[sale.refund.is_none()] {
                strong { "Not delivered." } " The buyer did not get the whole response."
                @if sale.refund.is_none() {
                    " Unless it is on its way, have the request sent again, or send a refund and record it:"
                    (command(&format!("refunded {} --transaction \"$REFUND\" --rpc \"$RPC_URL\"", sale.id)))
                }
            },
            None => li { "This route cannot see whether a response is delivered." },
        }
        @if sale.retried { li { strong { "Retried." } " The buyer asked again, and was served with no second charge." } }
        @if sale.fulfilled { li { strong { "Fulfilled." } " The seller's fulfilment hook succeeded." } }
        @if sale.refund.is_some() {
            li {
                strong { "Refunded." }
                @if let Some(amount) = Amount::of(&sale.refund_amount) {
                    " A node showed " (token.show(amount)) " going back to the buyer"
                    @if let Some(time) = sale.refunded_at { " at " span.whole { (moment(time)) } } "."
                } @else {
                    " The refund was recorded with no node to check it."
                }
                " The purchase is not served any more."
            }
        }
    }
}

fn story_in_store(record: &Inspection, sale: &Sale, token: Token) -> Markup {
    let began = html! { li { strong { "Began." } " The buyer offered " (price(token, &sale.amount)) (what_for(sale)) } };
    html! {
        @match record.standing() {
            Standing::Settled => {
                (paid(sale, token))
                @if sale.delivered == Some(true) { li { strong { "Delivered." } " The whole response left the server." } }
                @if sale.delivered == Some(false) {
                    li.warning { strong { "Not delivered." } " The buyer did not get the whole response." }
                }
                @if record.is_refunded() { li { strong { "Refunded." } " The purchase is not served any more." } }
                li { "This is what the store knows. The sale is in no ledger that this dashboard reads." }
            },
            Standing::Unresolved | Standing::Unproven => {
                (began)
                li.warning {
                    strong { "Stuck." } " Nobody heard whether the payment settled. The buyer is not charged again "
                    "meanwhile. Ask a node:" (resolve_command(record.key()))
                }
            },
            _ => { (began) li { strong { "In progress." } " A request is working on it now." } },
        }
    }
}
