//! What the seller says about money, to buyers and to its own books, is true.

use super::Audit;
use crate::{
    history::{EventKind, Exchange, Lookup, Raised, Reply},
    plan::RECORD_TTL,
};

pub(super) fn false_replies(audit: &Audit<'_>) -> Vec<String> {
    let lie = |exchange: &Exchange, reply: &Reply| {
        let purchase = exchange.purchase;
        if (reply.receipt.is_some() || reply.status == 410)
            && !audit.is_paid_in(purchase, reply.at, reply.receipt)
        {
            return Some("a receipt that does not name its payment".to_owned());
        }
        match reply.problem.as_ref()?.payment.as_str() {
            "unknown" => None,
            "settled" => (!audit.is_paid(purchase, reply.at)).then(|| "`settled`, unpaid".to_owned()),
            "none" => audit.charge_behind(exchange, reply).map(|charge| format!("`none`, despite t{charge}")),
            other => Some(format!("a payment of `{other}`")),
        }
    };
    let replies = audit.replies();
    replies
        .filter_map(|(index, exchange, reply)| Some(format!("e{index} got {}", lie(exchange, reply)?)))
        .collect()
}

pub(super) fn false_lookups(audit: &Audit<'_>) -> Vec<String> {
    let history = audit.history;
    let is_false = |lookup: &&Lookup| {
        let Lookup { purchase, sent, at, .. } = **lookup;
        let was_settled = history.lookups.iter().any(|earlier| {
            earlier.purchase == purchase
                && earlier.outcome == "settled"
                && earlier.at < sent
                && at.time - earlier.at.time < RECORD_TTL
        });
        let is_remembered =
            |charge: usize| history.presentations[charge].at.time + lookup.remembers >= at.time;
        match lookup.outcome.as_str() {
            "no answer" => false,
            "settled" => !audit.is_paid_in(purchase, at, lookup.receipt),
            "in_progress" | "unresolved" => was_settled,
            "no_record" => {
                // A store younger than its records' lifetime has forgotten nothing.
                let forgets = at.time >= RECORD_TTL;
                let charge = audit.charge_in_the_air(purchase, sent, at);
                was_settled || charge.is_some_and(|charge| !forgets || is_remembered(charge))
            }
            _ => true,
        }
    };
    let lies = history.lookups.iter().filter(is_false);
    lies.map(|lookup| {
        format!("the lookup said `{}` of p{} at {} ms", lookup.outcome, lookup.purchase, lookup.at.time)
    })
    .collect()
}

pub(super) fn wrong_books(audit: &Audit<'_>) -> Vec<String> {
    let history = audit.history;
    let unbooked = history.transfers.iter().filter(|transfer| {
        !history.events.iter().any(|event| {
            event.purchase == Some(transfer.purchase)
                && matches!(event.kind, EventKind::Settled { transaction, .. } if transaction == Some(transfer.presentation))
        })
    });
    let is_false = |event: &&Raised| match (event.purchase, event.kind) {
        (Some(purchase), EventKind::Settled { transaction, .. }) => {
            !audit.is_paid_in(purchase, event.at, transaction)
        }
        (Some(_), EventKind::Unresolved) => false,
        // Nobody here forces a release, and the store loses no write.
        (None, _) | (_, EventKind::Orphaned) => true,
    };
    unbooked
        .map(|transfer| format!("t{} raised no event", transfer.presentation))
        .chain(history.events.iter().filter(is_false).map(|event| format!("a false event: {event:?}")))
        .collect()
}
