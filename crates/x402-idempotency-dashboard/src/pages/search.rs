//! One box for a wallet, a transaction, a link or a key.

use maud::html;
use x402_idempotency::{
    ledger::{Filter, search_form},
    operator::{Inspection, OperatorError},
    store::Key,
};

use super::{Source, failure, filter, list, purchase, search_link};
use crate::{
    layout::Page,
    words::{command, moment},
};

/// An address has at least this many characters on every chain that has a rail.
const SHORTEST_NAME: usize = 32;
/// No text of a sale is longer.
const LONGEST_NAME: usize = 256;
const MOST_NAMES: usize = 4;
const MOST_OPEN_SHOWN: usize = 50;

pub(super) async fn page(source: &Source, text: &str, before: Option<Key>) -> Result<Page, OperatorError> {
    let open = source.operator.open_purchases().await;
    let store_failure = open.as_ref().err().map(failure);
    for name in names(text) {
        if let Ok(key) = search_form(name).parse()
            && let Some(page) = purchase::find(source, key).await?
        {
            return Ok(page.with_search(name.to_owned()));
        }
        let mut sales = Vec::new();
        for filter in filters(name) {
            sales = list::read(source, &filter, before).await?;
            if !sales.is_empty() {
                break;
            }
        }
        let waiting = open.iter().flat_map(|open| {
            let unresolved = open.unresolved.iter().map(|it| (it, "is stuck, and so perhaps paid"));
            unresolved.chain(open.unbooked.iter().map(|it| (it, "is paid, and waits for the ledger")))
        });
        let is_news =
            |it: &Inspection| is_of(it, name) && sales.iter().all(|sale| sale.id != it.as_sale().id);
        let waiting: Vec<_> = waiting.filter(|(it, _)| is_news(it)).take(MOST_OPEN_SHOWN).collect();
        if sales.is_empty() && waiting.is_empty() {
            continue;
        }
        let content = html! {
            h1 { "Search results" }
            @if let Some(failure) = &store_failure { (failure) }
            @if !waiting.is_empty() {
                section {
                    h2 { "Not in the books yet" }
                    ul {
                        @for (purchase, state) in waiting {
                            li {
                                a href={ "?purchase=" (purchase.key()) } { "A purchase of " (moment(purchase.claimed_at())) }
                                " " (state) "."
                            }
                        }
                    }
                }
            }
            @if !sales.is_empty() {
                section { h2 { "Sales" } (list::paged(source, &sales, &search_link(name)).await) }
            }
        };
        return Ok(Page::new("Search", content).with_search(name.to_owned()));
    }
    // With the store unread, "nothing" could be false.
    open?;
    // The text is not repeated, since it could be a payment identifier.
    let content = html! {
        h1 { "Nothing was found" }
        section {
            p { "Give a whole wallet address, transaction hash, purchase key or label, or an explorer's link." }
            p {
                "A wallet can still have paid: the ledger may be absent or behind, and some sales that passed unprotected "
                "name no payer. Search for the transaction, or compare with the chain:"
            }
            (command("reconcile --rpc \"$RPC_URL\""))
            p { "A payment identifier is a secret, so only the command takes one:" }
            (command("show -"))
        }
    };
    Ok(Page::new("Search", content))
}

/// The text itself, and then the parts of it that could be an address or a hash, as in a link or a line of a log.
fn names(text: &str) -> impl Iterator<Item = &str> {
    let parts = text.rsplit(|it: char| !it.is_ascii_alphanumeric());
    let parts = parts.filter(move |part| part.len() >= SHORTEST_NAME && *part != text);
    [text].into_iter().chain(parts).filter(|name| name.len() <= LONGEST_NAME).take(MOST_NAMES)
}

fn filters(name: &str) -> [Filter; 4] {
    let name = || Some(name.to_owned());
    [
        filter(|it| it.payer = name()),
        filter(|it| it.transaction = name()),
        filter(|it| it.refund = name()),
        filter(|it| it.label = name()),
    ]
}

fn is_of(purchase: &Inspection, name: &str) -> bool {
    let sale = purchase.known_sale();
    [sale.payer, sale.transaction].into_iter().flatten().any(|own| search_form(&own) == search_form(name))
}
