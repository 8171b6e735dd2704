//! Buyers get what they paid for, and it is made once.

use super::{Audit, bounds::FREE_RUNS};
use crate::history::{Cache, Exchange, Reply};

pub(super) fn wrong_goods(audit: &Audit<'_>) -> Vec<String> {
    let check = |(index, exchange, reply): (usize, &Exchange, &Reply)| {
        let Some(run) = reply.run.map(|run| &audit.history.runs[run]) else {
            return reply.cache.map(|_| format!("e{index} was served something that no handler made"));
        };
        let made_for = &audit.history.exchanges[run.exchange];
        let is_intact =
            if reply.is_whole { run.body == reply.body } else { run.body.starts_with(&reply.body) };
        if (made_for.purchase, made_for.item) != (exchange.purchase, exchange.item) {
            Some(format!("e{index} got what was made for e{}", run.exchange))
        } else if !is_intact || run.status != reply.status {
            Some(format!("e{index} got a response that differs from the handler's"))
        } else {
            (reply.cache.is_some() && reply.receipt.is_none())
                .then(|| format!("e{index} was served with no receipt"))
        }
    };
    audit.replies().filter_map(check).collect()
}

/// A receipt alone will do only once the response was stored as paid, or went to the server whole,
/// or its three tries may be used up. A request makes one try, and one more for each write that
/// landed but that the store answered as refused.
pub(super) fn withheld_responses(audit: &Audit<'_>) -> Vec<String> {
    let history = audit.history;
    let is_excused = |exchange: &Exchange, reply: &Reply| {
        let purchase = exchange.purchase;
        let was_stored = history.writes.iter().any(|write| {
            write.purchase == purchase
                && write.at < reply.at
                && !write.is_open
                && write.response_bytes.is_some()
        });
        let earlier = || audit.exchanges(purchase).filter(|other| other.sent < reply.at);
        let was_sent = earlier().any(|other| {
            other.handed_over && other.reply.as_ref().is_some_and(|reply| reply.cache.is_some())
        });
        let could_run_free = |other: &&Exchange| {
            other.left_paywall.is_none()
                && other
                    .reply
                    .as_ref()
                    .is_none_or(|reply| reply.status != 410 && audit.is_paid(purchase, reply.at))
        };
        let denied = history
            .denied_swaps
            .iter()
            .filter(|(denied, at)| *denied == purchase && *at < reply.at && audit.is_paid(purchase, *at));
        was_stored || was_sent || earlier().filter(could_run_free).count() + denied.count() >= FREE_RUNS
    };
    let withheld =
        audit.replies().filter(|(_, exchange, reply)| reply.status == 410 && !is_excused(exchange, reply));
    withheld.map(|(index, ..)| format!("e{index} got 410, although its response was owed")).collect()
}

pub(super) fn needless_runs(audit: &Audit<'_>) -> Vec<String> {
    let runs = audit.history.runs.iter().enumerate();
    runs.filter_map(|(index, run)| {
        let exchange = &audit.history.exchanges[run.exchange];
        let was_saved = run.saved_since.is_some_and(|since| since < exchange.sent);
        (was_saved && !may_replace_an_error(audit, exchange.purchase)).then(|| {
            format!("run {index} started, although an answer was saved all through e{}", run.exchange)
        })
    })
    .collect()
}

/// A store may lose a response, but the seller must not throw away one that was paid for.
pub(super) fn discarded_answers(audit: &Audit<'_>) -> Vec<String> {
    let discards = audit.history.writes.iter().filter(|write| write.discards_response);
    discards
        .filter(|write| {
            audit.is_paid(write.purchase, write.at) && !may_replace_an_error(audit, write.purchase)
        })
        .map(|write| format!("p{}'s paid response was discarded at {} ms", write.purchase, write.at.time))
        .collect()
}

/// The first stored response wins, for as long as the store keeps it.
pub(super) fn changed_answers(audit: &Audit<'_>) -> Vec<String> {
    let replays: Vec<_> = audit.replies().filter(|(_, _, reply)| reply.cache == Some(Cache::Hit)).collect();
    let mut found = Vec::new();
    for (position, (first, earlier, one)) in replays.iter().enumerate() {
        for (second, later, other) in &replays[position + 1..] {
            let purchase = earlier.purchase;
            if later.purchase != purchase || one.run == other.run || may_replace_an_error(audit, purchase) {
                continue;
            }
            let between = earlier.sent..one.at.max(other.at);
            if !audit
                .history
                .lost_responses
                .iter()
                .any(|(lost, at)| *lost == purchase && between.contains(at))
            {
                found.push(format!("e{first} and e{second} were replayed different answers"));
            }
        }
    }
    found
}

pub(super) fn unserved_buyers(audit: &Audit<'_>) -> Vec<String> {
    let is_served = |purchase| {
        audit.exchanges(purchase).any(|exchange| exchange.reply.as_ref().is_some_and(Reply::serves))
    };
    let unserved = audit
        .purchases()
        .filter(|&purchase| audit.plan.purchases[purchase].persistent && !is_served(purchase));
    let undecided = audit
        .history
        .lookups
        .iter()
        .filter(|lookup| lookup.is_last && !matches!(lookup.outcome.as_str(), "settled" | "no_record"));
    unserved
        .map(|purchase| format!("p{purchase} was never served"))
        .chain(
            undecided
                .map(|lookup| format!("p{} is {} after the last sweep", lookup.purchase, lookup.outcome)),
        )
        .collect()
}

/// Whether the route asked for paid server errors to be made again, and the purchase had one.
fn may_replace_an_error(audit: &Audit<'_>, purchase: usize) -> bool {
    let history = audit.history;
    audit.plan.settings.rerun_server_errors
        && audit.plan.paywall.settles_first
        && history
            .runs
            .iter()
            .any(|run| run.status == 500 && history.exchanges[run.exchange].purchase == purchase)
}
