//! Counts what runs reach, since a fault that never strikes proves nothing.

use std::{borrow::Cow, collections::BTreeMap, fmt};

use crate::{
    fault::{Fault, Touch},
    history::{Cache, EventKind, Exchange, History, Reply},
    plan::{Plan, Policy},
};

/// How often each fault, state and path was seen.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Tally(BTreeMap<(&'static str, Cow<'static, str>), u64>);

/// What a long campaign must reach, beside each fault and each blow at each await.
const EXPECTED: &[(&str, &[&str])] = &[
    (
        "seller",
        &[
            "guarded, settles first",
            "guarded, settles last",
            "plain, settles first",
            "plain, settles last",
            "mixed, settles first",
            "mixed, settles last",
        ],
    ),
    (
        "reply",
        &[
            "200 made now",
            "200 replayed",
            "200 cut off",
            "400 payment_malformed, payment none",
            "400 payment_malformed, payment settled",
            "402",
            "500 replayed",
            "403 replay_denied, payment settled",
            "403 replay_denied, payment unknown",
            "409 authorization_reused, payment none",
            "409 authorization_reused, payment unknown",
            "409 identifier_conflict, payment settled",
            "409 identifier_conflict, payment unknown",
            "410 response_unavailable, payment settled",
            "503 facilitator_unavailable, payment none",
            "503 in_progress, payment none",
            "503 in_progress, payment settled",
            "503 in_progress, payment unknown",
            "503 payment_unresolved, payment unknown",
            "503 store_full, payment none",
            "503 store_full, payment settled",
            "503 store_unavailable, payment settled",
            "503 store_unavailable, payment unknown",
        ],
    ),
    (
        "settle",
        &[
            "success",
            "settlement_pending",
            "insufficient_funds",
            "invalid_exact_evm_nonce_already_used",
            "invalid_exact_evm_payload_authorization_valid_before",
            "invalid_exact_evm_payload_signature",
            "invalid_exact_evm_transaction_failed",
        ],
    ),
    ("resolver", &["transferred", "cancelled", "expired", "open"]),
    ("lookup", &["settled", "in_progress", "unresolved", "no_record"]),
    ("event", &["settled", "recovered", "unresolved"]),
    ("operator", &["marks as settled", "releases", "is too late"]),
    ("store", &["stale write", "response expired"]),
    ("sale", &["delivered", "undelivered", "plain"]),
    ("bodies", &["stored", "fetched", "missing"]),
    (
        "stock",
        &[
            "a retry is served for an earlier payment",
            "another purchase takes a payment over",
            "a key replays",
            "a stranger is served",
            "a stranger gets 410",
            "a retry is turned away",
            "a retry is served on other terms",
            "another caller gets a run of its own",
            "a buyer is served for a payment that it sent again",
            "an unverified retry gets no 402",
        ],
    ),
    (
        "path",
        &[
            "a settled authorization reads as expired or unfunded",
            "the paywall retries in silence",
            "the paywall adds no receipt",
            "a free run",
            "a third free run",
            "a staged response is delivered after a recovery",
            "a later presentation pays",
            "a nonce's second signature pays",
            "paid anew after a broadcast came to nothing",
            "a paywall ends after another request has paid",
            "a settlement is booked twice",
            "the last sweep finds a payment",
        ],
    ),
];

impl Tally {
    /// What a long campaign should have reached, and this one did not.
    pub fn unreached(&self) -> Vec<String> {
        let faults = Fault::ALL.iter().map(|fault| ("fault", fault.name()));
        let places = Touch::ALL.into_iter().flat_map(Touch::sides);
        let blows = places.flat_map(|place| [("crash", place), ("stall", place)]);
        let paths = EXPECTED.iter().flat_map(|(group, names)| names.iter().map(move |name| (*group, *name)));
        let missing = faults
            .chain(blows)
            .chain(paths)
            .filter(|&(group, name)| !self.0.contains_key(&(group, name.into())));
        missing.map(|(group, name)| format!("{group}: {name}")).collect()
    }

    pub(crate) fn count(&mut self, group: &'static str, name: impl Into<Cow<'static, str>>) {
        *self.0.entry((group, name.into())).or_default() += 1;
    }

    pub(crate) fn add(&mut self, other: Self) {
        for (path, count) in other.0 {
            *self.0.entry(path).or_default() += count;
        }
    }

    /// Counts what only a whole history shows.
    pub(crate) fn count_paths(&mut self, plan: &Plan, history: &History) {
        let mode = match plan.replicas.iter().any(|replica| replica.guarded) {
            _ if plan.is_guarded() => "guarded",
            true => "mixed",
            false => "plain",
        };
        let order = if plan.paywall.settles_first { "first" } else { "last" };
        self.count("seller", format!("{mode}, settles {order}"));
        for reply in history.exchanges.iter().filter_map(|exchange| exchange.reply.as_ref()) {
            self.count("reply", kind_of(reply));
        }
        for lookup in &history.lookups {
            self.count("lookup", lookup.outcome.clone());
        }
        for event in &history.events {
            let kind = match event.kind {
                EventKind::Settled { recovered: false, .. } => "settled",
                EventKind::Settled { recovered: true, .. } => "recovered",
                EventKind::Unresolved => "unresolved",
                EventKind::Orphaned => "orphaned",
            };
            self.count("event", kind);
        }
        for sale in &history.sales {
            self.count(
                "sale",
                sale.delivered.map_or("plain", |it| if it { "delivered" } else { "undelivered" }),
            );
        }
        if plan.stock {
            return history
                .exchanges
                .iter()
                .filter_map(|it| stock_path(plan, history, it))
                .for_each(|path| self.count("stock", path));
        }
        for purchase in 0..plan.purchases.len() {
            paths_of(history, purchase).into_iter().for_each(|path| self.count("path", path));
        }
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|((group, name), count)| writeln!(f, "{count:>10}  {group}: {name}"))
    }
}

fn kind_of(reply: &Reply) -> String {
    let status = reply.status;
    match (&reply.problem, reply.cache) {
        (Some(problem), _) => format!("{status} {}, payment {}", problem.code, problem.payment),
        (None, None) => status.to_string(),
        _ if !reply.is_whole => format!("{status} cut off"),
        (None, Some(Cache::Hit)) => format!("{status} replayed"),
        (None, Some(Cache::Miss)) => format!("{status} made now"),
    }
}

fn stock_path(plan: &Plan, history: &History, exchange: &Exchange) -> Option<&'static str> {
    let reply = exchange.reply.as_ref()?;
    if reply.status == 403 && plan.settings.policy == Policy::SamePayer {
        return Some("an unverified retry gets no 402");
    }
    let paying = history.presentations[reply.receipt.filter(|_| reply.serves())?];
    let first = history.exchanges.iter().find(|it| it.authorization == paying.authorization)?;
    let terms = |it: &Exchange| history.authorizations[it.authorization].terms;
    Some(match exchange.is_stranger {
        true if reply.status == 410 => "a stranger gets 410",
        true => "a stranger is served",
        false if exchange.is_resent && reply.status != 410 => {
            "a buyer is served for a payment that it sent again"
        }
        false if paying.authorization == exchange.authorization => return None,
        false if reply.status == 410 => "a retry is turned away",
        false if first.caller != exchange.caller => "another caller gets a run of its own",
        false if terms(first) != terms(exchange) => "a retry is served on other terms",
        false if plan.purchases[exchange.purchase].keyed => "a key replays",
        false if paying.purchase == exchange.purchase => "a retry is served for an earlier payment",
        false => "another purchase takes a payment over",
    })
}

fn paths_of(history: &History, purchase: usize) -> Vec<&'static str> {
    let Some(transfer) = history.transfers.iter().find(|transfer| transfer.purchase == purchase) else {
        return Vec::new();
    };
    let paying = history.presentations[transfer.presentation];
    let earlier =
        || history.presentations[..transfer.presentation].iter().filter(|other| other.purchase == purchase);
    let exchanges = || history.exchanges.iter().filter(|exchange| exchange.purchase == purchase);
    let runs = history.runs.iter().filter(|run| history.exchanges[run.exchange].purchase == purchase);
    let free_runs = runs.filter(|run| run.is_free).count();
    let bookings: Vec<_> = history
        .events
        .iter()
        .filter(|event| event.purchase == Some(purchase) && matches!(event.kind, EventKind::Settled { .. }))
        .collect();
    let only_recovered =
        bookings.iter().all(|event| matches!(event.kind, EventKind::Settled { recovered: true, .. }));
    let got_earlier_run = exchanges().filter_map(|exchange| exchange.reply.as_ref()).any(|reply| {
        reply.cache == Some(Cache::Hit) && reply.run.is_some_and(|run| history.runs[run].at < transfer.at)
    });
    let was_overtaken = exchanges().any(|exchange| {
        exchange.authorization != paying.authorization && exchange.left_paywall > Some(transfer.at)
    });
    let is_twin = |authorization: usize| {
        authorization != paying.authorization && history.authorizations[authorization].nonce == transfer.nonce
    };
    let paths = [
        (earlier().any(|other| is_twin(other.authorization)), "a nonce's second signature pays"),
        (free_runs > 0, "a free run"),
        (free_runs == 3, "a third free run"),
        (only_recovered && got_earlier_run, "a staged response is delivered after a recovery"),
        (earlier().any(|other| other.authorization == paying.authorization), "a later presentation pays"),
        (
            earlier().any(|other| other.was_broadcast && other.authorization != paying.authorization),
            "paid anew after a broadcast came to nothing",
        ),
        (was_overtaken, "a paywall ends after another request has paid"),
        (bookings.len() > 1, "a settlement is booked twice"),
        (
            bookings.first().is_some_and(|event| event.at.time > crate::plan::DAY),
            "the last sweep finds a payment",
        ),
    ];
    paths.into_iter().filter(|(was_taken, _)| *was_taken).map(|(_, path)| path).collect()
}
