//! Nothing grows or waits without limit, and nothing is charged that the store does not know of.

use std::collections::BTreeSet;

use super::Audit;
use crate::{
    history::HandlerRun,
    plan::{LONGEST_DELAY, MAX_RESPONSE_BYTES},
};

pub(super) const FREE_RUNS: usize = 3;

const MAX_RECORD_BYTES: usize = 2048;
const MAX_HEAD_BYTES: usize = 256;

/// Each presentation needs a write of its own before it, that is durable and never expires. A plain
/// route cannot see its paywall retry, so there one write will do for all.
pub(super) fn unrecorded_presentations(audit: &Audit<'_>) -> Vec<String> {
    let history = audit.history;
    let presentations = history.presentations.iter().enumerate();
    presentations
        .filter_map(|(index, presented)| {
            let own = history.writes.iter().filter(|write| write.purchase == presented.purchase);
            let writes =
                own.filter(|write| write.at < presented.at && write.is_open && write.is_durable).count();
            let so_far =
                history.presentations[..=index].iter().filter(|other| other.purchase == presented.purchase);
            let needed = if audit.plan.is_guarded() { so_far.count() } else { 1 };
            (writes < needed).then(|| format!("t{index} was presented with no write before it"))
        })
        .collect()
}

pub(super) fn long_waits(audit: &Audit<'_>) -> Vec<String> {
    let settings = &audit.plan.settings;
    // A wait, a recovery, an attempt and its body, with a dozen slow store calls between them.
    let store_call = settings.store_timeout.min(LONGEST_DELAY * settings.lease);
    let limit = settings.wait + 3 * settings.deadline + 12 * store_call;
    // With little memory, a store call also queues behind those of other requests, for the store's timeout at most.
    let queueing = if settings.buffered_bytes < MAX_RESPONSE_BYTES { settings.store_timeout } else { 0 };
    let slow = audit.replies().filter_map(|(index, exchange, reply)| {
        let took = (reply.at.time - exchange.sent.time).saturating_sub(reply.stalled);
        // Timers round up to the next millisecond.
        if reply.waited > settings.wait + queueing + 1 {
            return Some(format!("e{index} waited {} ms for another request", reply.waited));
        }
        (took > limit).then(|| format!("e{index} took {took} ms, where the limits add up to {limit}"))
    });
    let stuck = audit.history.exchanges.iter().enumerate().filter(|(_, exchange)| exchange.is_stuck);
    slow.chain(stuck.map(|(index, _)| format!("e{index} never ended"))).collect()
}

pub(super) fn large_writes(audit: &Audit<'_>) -> Vec<String> {
    let large = audit.history.writes.iter().filter(|write| {
        write.record_bytes > MAX_RECORD_BYTES
            || write.response_bytes > Some(MAX_RESPONSE_BYTES + MAX_HEAD_BYTES)
    });
    large.map(|write| format!("too much was stored: {write:?}")).collect()
}

/// A run is counted after it is shown, so each crash, stall or failed write can lose one count.
pub(super) fn extra_free_runs(audit: &Audit<'_>) -> Vec<String> {
    let history = audit.history;
    let too_many = |purchase: usize| {
        // Only a stream fails after its first byte.
        let has_goods = |run: &HandlerRun| !run.has_failed || audit.plan.purchases[purchase].streamed;
        let shown = audit
            .exchanges(purchase)
            .filter(|it| it.reply.as_ref().is_some_and(|reply| !reply.body.is_empty()));
        // A payment that may be a copy has one run of its own.
        let spare = usize::from(audit.exchanges(purchase).any(|it| audit.may_be_a_copy(it)));
        let runs: BTreeSet<_> = shown.filter_map(|exchange| Some(exchange.offered?.run)).collect();
        let free = runs
            .into_iter()
            .filter(|run| history.runs[*run].is_free && has_goods(&history.runs[*run]))
            .count();
        (free > FREE_RUNS + spare + history.troubles.len())
            .then(|| format!("p{purchase} was shown {free} free runs"))
    };
    audit.purchases().filter_map(too_many).collect()
}

pub(super) fn remains(audit: &Audit<'_>) -> Vec<String> {
    let aftermath = &audit.history.aftermath;
    let counts = [
        (aftermath.stuck_shutdowns, "shutdowns never ended"),
        (aftermath.stray_calls, "calls came from work that never ends"),
        (aftermath.stored_failures, "failed responses were stored"),
        (aftermath.leaked_identifiers, "calls showed the facilitator an identifier"),
        (aftermath.leftovers, "records or bodies never expired"),
    ];
    let counted =
        counts.into_iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}"));
    counted.chain(aftermath.panics.iter().cloned()).collect()
}
