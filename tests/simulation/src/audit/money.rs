//! Nobody pays twice, and nobody gets goods for nothing.

use super::Audit;

pub(super) fn second_charges(audit: &Audit<'_>) -> Vec<String> {
    let charged_twice = |purchase| {
        let transactions: Vec<_> = audit.charges(purchase).map(|transfer| transfer.presentation).collect();
        (transactions.len() > 1).then(|| format!("p{purchase} was charged in transactions {transactions:?}"))
    };
    audit.purchases().filter_map(charged_twice).collect()
}

pub(super) fn prices_for_unknowns(audit: &Audit<'_>) -> Vec<String> {
    let prices = audit.replies().filter(|(_, _, reply)| reply.status == 402);
    prices
        .filter_map(|(index, exchange, reply)| {
            let presentation = audit.charge_behind(exchange, reply)?;
            Some(format!("e{index} got 402, although t{presentation} had moved money or still could"))
        })
        .collect()
}

pub(super) fn unpaid_goods(audit: &Audit<'_>) -> Vec<String> {
    let (runs, exchanges) = (&audit.history.runs, &audit.history.exchanges);
    let shown = audit.replies().filter_map(|(index, exchange, reply)| {
        let run = reply.run.filter(|run| runs[*run].status == 200)?;
        (!audit.is_paid(exchange.purchase, reply.at)).then(|| format!("e{index} was shown run {run} unpaid"))
    });
    let run_early = runs.iter().enumerate().filter_map(|(index, run)| {
        let needs_payment = run.is_free || audit.plan.paywall.settles_first;
        (needs_payment && !audit.is_paid(exchanges[run.exchange].purchase, run.at))
            .then(|| format!("run {index} started before its purchase was paid"))
    });
    shown.chain(run_early).collect()
}

/// Once a nonce has been presented for one purchase, no other gets as far as the handler or the
/// facilitator with it. Before that it passes to another only after its attempt has ended.
pub(super) fn shared_authorizations(audit: &Audit<'_>) -> Vec<String> {
    let history = audit.history;
    let admitted = history.runs.iter().filter(|run| !run.is_free).map(|run| {
        let exchange = &history.exchanges[run.exchange];
        (audit.nonce(exchange), exchange.purchase, run.at, exchange.left_paywall)
    });
    let presented = history.presentations.iter().map(|presented| {
        (history.authorizations[presented.authorization].nonce, presented.purchase, presented.at, None)
    });
    let uses: Vec<_> = admitted.chain(presented).collect();
    let mut shared = Vec::new();
    for &(nonce, first, from, until) in &uses {
        let overlapping = uses.iter().filter(|&&(same, other, at, _)| {
            same == nonce && other != first && at > from && until.is_none_or(|until| at < until)
        });
        shared.extend(
            overlapping.map(|(_, other, ..)| format!("nonce {nonce} was taken for p{first} and p{other}")),
        );
    }
    shared
}
