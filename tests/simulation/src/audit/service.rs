//! Buyers get what they paid for, and it is made once.

use std::collections::BTreeSet;

use super::{Audit, bounds::FREE_RUNS};
use crate::{
    history::{Cache, Exchange, History, Moment, Reply},
    plan::MAX_RESPONSE_BYTES,
};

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

/// Whether a purchase was delivered, or three free runs were offered, to requests sent before `by`.
fn is_discharged(audit: &Audit<'_>, purchase: usize, by: impl Fn(Moment) -> bool) -> bool {
    let earlier = || audit.exchanges(purchase).filter(|exchange| by(exchange.sent));
    let offered = earlier().filter_map(|exchange| Some(exchange.offered?.run));
    let free_runs: BTreeSet<_> = offered.filter(|run| audit.history.runs[*run].is_free).collect();
    earlier().any(|exchange| audit.is_delivery(exchange)) || free_runs.len() >= FREE_RUNS
}

pub(super) fn withheld_responses(audit: &Audit<'_>) -> Vec<String> {
    let withheld = audit.replies().filter(|(_, exchange, reply)| {
        reply.status == 410
            && !audit.may_be_a_copy(exchange)
            && !is_discharged(audit, exchange.purchase, |sent| sent < reply.at)
    });
    withheld.map(|(index, ..)| format!("e{index} got 410, although its response was owed")).collect()
}

/// Once the faults stop, a buyer that keeps retrying a paid purchase gets a delivery.
pub(super) fn undelivered_purchases(audit: &Audit<'_>) -> Vec<String> {
    let retried = audit.purchases().filter(|purchase| audit.plan.purchases[*purchase].persistent);
    retried
        .filter(|&purchase| audit.charges(purchase).next().is_some())
        .filter(|&purchase| !is_discharged(audit, purchase, |_| true))
        .map(|purchase| format!("p{purchase} was paid, and never delivered"))
        .collect()
}

pub(super) fn needless_runs(audit: &Audit<'_>) -> Vec<String> {
    let runs = audit.history.runs.iter().enumerate();
    runs.filter_map(|(index, run)| {
        let exchange = &audit.history.exchanges[run.exchange];
        let was_saved = run.saved_since.is_some_and(|since| since < exchange.sent);
        let may_be_anothers = audit.may_be_a_copy(exchange) || has_run_for_another(audit, exchange, run.at);
        (was_saved && !may_be_anothers && !may_be_made_again(audit, exchange.purchase)).then(|| {
            format!("run {index} started, although an answer was saved all through e{}", run.exchange)
        })
    })
    .collect()
}

/// A store may lose a response, but the seller must not throw away one that was paid for.
pub(super) fn discarded_answers(audit: &Audit<'_>) -> Vec<String> {
    let discards = audit.history.writes.iter().filter(|write| write.discards_response);
    discards
        .filter(|write| audit.is_paid(write.purchase, write.at) && !may_be_made_again(audit, write.purchase))
        .map(|write| format!("p{}'s paid response was discarded at {} ms", write.purchase, write.at.time))
        .collect()
}

/// The first stored response wins, for as long as the store keeps it.
pub(super) fn changed_answers(audit: &Audit<'_>) -> Vec<String> {
    let History { runs, exchanges, .. } = audit.history;
    // At the replica that is making it, a retry can join a response that is never stored.
    let may_be_joined = |exchange: &Exchange, run: usize| {
        let is_relayed = audit.plan.purchases[exchange.purchase].streamed
            || audit.plan.settings.buffered_bytes < MAX_RESPONSE_BYTES;
        is_relayed && exchanges[runs[run].exchange].process == exchange.process
    };
    let is_from_store = |exchange, reply: &Reply| {
        reply.cache == Some(Cache::Hit) && reply.run.is_some_and(|run| !may_be_joined(exchange, run))
    };
    let replays: Vec<_> =
        audit.replies().filter(|(_, exchange, reply)| is_from_store(exchange, reply)).collect();
    let mut found = Vec::new();
    for (position, (first, earlier, one)) in replays.iter().enumerate() {
        for (second, later, other) in &replays[position + 1..] {
            let purchase = earlier.purchase;
            if later.purchase != purchase || one.run == other.run || may_be_made_again(audit, purchase) {
                continue;
            }
            if has_run_for_another(audit, earlier, one.at.max(other.at)) {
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

/// Whether the purchase's stored response may by then be another caller's.
fn has_run_for_another(audit: &Audit<'_>, exchange: &Exchange, by: Moment) -> bool {
    let runs = audit.history.runs.iter().filter(|run| run.at < by);
    let mut makers = runs.map(|run| &audit.history.exchanges[run.exchange]);
    makers.any(|maker| maker.purchase == exchange.purchase && maker.caller != exchange.caller)
}

/// Whether the purchase lost a body, or may have a paid error stored that a guard makes again.
fn may_be_made_again(audit: &Audit<'_>, purchase: usize) -> bool {
    let Audit { plan, history } = audit;
    let mut runs = history.runs.iter().filter(|run| history.exchanges[run.exchange].purchase == purchase);
    // Only a plain replica stores these.
    let has_error = !plan.is_guarded() && runs.any(|run| matches!(run.status, 500 | 503));
    history.lost_bodies.contains(&purchase) || (plan.paywall.settles_first && has_error)
}
