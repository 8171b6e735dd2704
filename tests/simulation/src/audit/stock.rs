//! The promises to buyers that send no identifier. Their requests are all alike, so a payment can serve
//! any purchase that its payer meant.

use super::Audit;
use crate::{
    history::{EventKind, Exchange, Moment, RecordName, Reply},
    plan::LONGEST_DELAY,
};

/// After this many showings a purchase is handed over no more.
const SHOWINGS: usize = 3;

impl Audit<'_> {
    /// Purchases that can stand in for each other share a pool.
    fn pool(&self, purchase: usize) -> (usize, Option<usize>) {
        let plan = self.plan.purchases[purchase];
        (plan.payer, plan.keyed.then_some(purchase))
    }

    fn offers_of(&self, transaction: usize) -> impl Iterator<Item = &Exchange> {
        let exchanges = self.history.exchanges.iter();
        exchanges
            .filter(move |exchange| exchange.offered.is_some_and(|offer| offer.receipt == Some(transaction)))
    }

    /// The new payments that were told that a transaction's purchase cannot be served.
    fn turned_away(&self, transaction: usize) -> impl Iterator<Item = &Exchange> {
        let paid_with = self.history.presentations[transaction].authorization;
        self.history
            .exchanges
            .iter()
            .filter(move |it| it.told_of == Some(transaction) && it.authorization != paid_with)
    }

    fn record_of(&self, transaction: Option<usize>) -> Option<RecordName> {
        let is_it = |kind| matches!(kind, EventKind::Settled { transaction: its, .. } if its == transaction);
        self.history.events.iter().find(|event| is_it(event.kind)).map(|event| event.record)
    }

    /// When an exchange's process crashed or stalled, or had a call go wrong for the record of a transaction.
    pub(super) fn troubles_of(
        &self,
        exchange: &Exchange,
        transaction: Option<usize>,
    ) -> impl Iterator<Item = Moment> {
        let (process, record) = (exchange.process, self.record_of(transaction));
        let own = self.history.troubles.iter().filter(move |trouble| trouble.process == process);
        own.filter(move |trouble| trouble.record.is_none() || trouble.record == record)
            .map(|trouble| trouble.at)
    }

    /// Whether the holder's replica counted as dead before the taker was offered the goods: it crashed, stalled or
    /// could not write their record, and that record then went unwritten for a whole lease.
    fn lost_its_lease(&self, holder: &Exchange, taker: &Exchange) -> bool {
        let Some(offer) = taker.offered else { return false };
        let (history, lease, record) =
            (self.history, self.plan.settings.lease, self.record_of(offer.receipt));
        let writes: Vec<_> = history.landings.iter().filter(|(name, _)| Some(*name) == record).collect();
        let silences = writes.windows(2).map(|pair| (pair[0].1, pair[1].1));
        let mut lapses =
            silences.filter(|(from, to)| to.time - from.time >= lease && holder.sent < *to && *to < offer.at);
        lapses.any(|(from, to)| {
            // A stall or a slow call can have begun before the last write landed.
            self.troubles_of(holder, offer.receipt)
                .any(|at| from.time <= at.time + lease * LONGEST_DELAY && at < to)
        })
    }

    /// The goods that arrived whole.
    pub(super) fn arrivals(&self) -> impl Iterator<Item = (usize, &Exchange, &Reply)> {
        self.replies().filter(|(_, exchange, reply)| reply.is_whole && self.is_delivery(exchange))
    }
}

/// A buyer that keeps retrying pays for no more than it is delivered, or is told of with a 410.
pub(super) fn payments_for_nothing(audit: &Audit<'_>) -> Vec<String> {
    let check = |purchase| {
        let pool = audit.pool(purchase);
        let paid: Vec<_> =
            audit.history.transfers.iter().filter(|it| audit.pool(it.purchase) == pool).collect();
        let own =
            audit.history.exchanges.iter().filter(|it| !it.is_stranger && audit.pool(it.purchase) == pool);
        let delivered = own.filter(|exchange| audit.is_delivery(exchange)).count();
        let told = paid.iter().filter(|transfer| audit.turned_away(transfer.presentation).next().is_some());
        let allowed = if pool.1.is_some() { 1 } else { delivered + told.count() };
        (paid.len() > allowed)
            .then(|| format!("p{purchase}'s payer paid {} times for {allowed} deliveries", paid.len()))
    };
    audit.purchases().filter_map(check).collect()
}

/// No payment serves two purchases that were both meant, unless a replica could not record the first. A payment that
/// is sent again names its purchase, and takes no place in a line.
pub(super) fn shared_responses(audit: &Audit<'_>) -> Vec<String> {
    let arrivals: Vec<_> = audit.arrivals().filter(|(_, exchange, _)| !exchange.is_resent).collect();
    let mut found = Vec::new();
    for (position, (first, earlier, one)) in arrivals.iter().enumerate() {
        for (second, later, other) in &arrivals[position + 1..] {
            let is_excused = || audit.lost_its_lease(earlier, later) || audit.lost_its_lease(later, earlier);
            if earlier.purchase != later.purchase && one.receipt == other.receipt && !is_excused() {
                found.push(format!("e{first} and e{second} were both served for one payment"));
            }
        }
    }
    found
}

/// Somebody who reads the chain is served once at most, and never what the buyer has been delivered.
pub(super) fn served_strangers(audit: &Audit<'_>) -> Vec<String> {
    let strangers = audit.arrivals().filter(|(_, exchange, _)| exchange.is_stranger);
    let check = |(index, stranger, reply): (usize, &Exchange, &Reply)| {
        let mut others =
            audit.arrivals().filter(|(_, _, other)| other.receipt == reply.receipt && other.at < reply.at);
        // Once it is let in, a run of its own, a stall or a slow call can hold it up until the buyer has been served.
        let own_runs = audit.history.runs.iter().filter(|run| run.exchange == index).map(|run| run.at);
        let delays = audit.troubles_of(stranger, reply.receipt).filter(|at| stranger.sent < *at);
        let admitted = own_runs.chain(delays).fold(reply.at, Moment::min);
        let (earlier, ..) = others.find(|(_, it, other)| {
            it.is_stranger || (other.at < admitted && !audit.lost_its_lease(it, stranger))
        })?;
        Some(format!("e{index}, a stranger, got what e{earlier} had"))
    };
    strangers.filter_map(check).collect()
}

pub(super) fn prices_for_used_payments(audit: &Audit<'_>) -> Vec<String> {
    let history = audit.history;
    let has_paid = |exchange: &Exchange| {
        // A payment that was refused can be sent again, and then pay.
        let looked = exchange.left_paywall.unwrap_or(exchange.sent);
        let mut paying = history.transfers.iter().map(|it| history.presentations[it.presentation]);
        paying.any(|presented| presented.authorization == exchange.authorization && presented.at < looked)
    };
    let prices = audit.replies().filter(|(_, exchange, reply)| reply.status == 402 && has_paid(exchange));
    prices.map(|(index, ..)| format!("e{index} got 402 for a payment that moved money")).collect()
}

/// A payment that verify refuses gets no 402 while its payer is owed what it asks for.
pub(super) fn prices_for_empty_wallets(audit: &Audit<'_>) -> Vec<String> {
    let history = audit.history;
    let check = |(index, exchange, reply): (usize, &Exchange, &Reply)| {
        let is_presented = history.presentations.iter().any(|it| it.authorization == exchange.authorization);
        let earlier = history.transfers.iter().filter(|it| it.at < exchange.sent);
        let mut own = earlier.filter(|it| audit.pool(it.purchase) == audit.pool(exchange.purchase));
        let owed = own.find(|transfer| {
            let mut offers = audit.offers_of(transfer.presentation).filter(|it| it.sent < reply.at);
            !offers.any(|it| audit.is_delivery(it))
                && audit.turned_away(transfer.presentation).next().is_none()
        })?;
        let has_run = history.runs.iter().any(|run| run.exchange == index);
        (!is_presented && !has_run)
            .then(|| format!("e{index} got 402, although t{} was owed", owed.presentation))
    };
    audit.replies().filter(|(.., reply)| reply.status == 402).filter_map(check).collect()
}

/// A new payment with no key gets 410 only if it is dearer, is another caller's at another recipient, or comes too often.
pub(super) fn needless_refusals(audit: &Audit<'_>) -> Vec<String> {
    let history = audit.history;
    let check = |(index, exchange): (usize, &Exchange)| {
        let transaction =
            exchange.told_of.filter(|_| !exchange.is_resent && audit.pool(exchange.purchase).1.is_none())?;
        let (paid, asked) =
            (audit.terms_paid(transaction), history.authorizations[exchange.authorization].terms);
        let paid_with = history.presentations[transaction].authorization;
        let mut callers = audit
            .offers_of(transaction)
            .chain(history.exchanges.iter().filter(|it| it.authorization == paid_with));
        let mut runs =
            history.runs.iter().filter(|run| run.is_free).map(|run| &history.exchanges[run.exchange]);
        let may_be_another = callers.any(|it| it.caller != exchange.caller)
            || runs.any(|it| {
                it.caller != exchange.caller && audit.pool(it.purchase) == audit.pool(exchange.purchase)
            });
        let has_cause = asked.price * 10 > paid.price * 11
            || (asked.recipient != paid.recipient && may_be_another)
            || audit.offers_of(transaction).count() >= SHOWINGS;
        (!has_cause).then(|| format!("e{index} got 410, although t{transaction} could be served"))
    };
    history.exchanges.iter().enumerate().filter_map(check).collect()
}

/// A handler that does work is not dropped because its buyer has left.
pub(super) fn work_for_nothing(audit: &Audit<'_>) -> Vec<String> {
    let runs = audit.history.runs.iter().enumerate();
    let dropped = runs.filter(|(_, run)| {
        let Exchange { sent, left_paywall, .. } = audit.history.exchanges[run.exchange];
        let is_early = left_paywall.is_some_and(|at| at.time - sent.time < audit.plan.settings.deadline);
        audit.plan.is_unsafe && !run.is_free && !run.has_ended && is_early
    });
    dropped.map(|(index, _)| format!("run {index} was dropped at its work")).collect()
}

/// Goods are a handler's own, made for and paid by the same pool, and paid before they are shown.
pub(super) fn wrong_goods(audit: &Audit<'_>) -> Vec<String> {
    let history = audit.history;
    let is_right = |exchange: &Exchange, reply: &Reply| {
        let (pool, run) = (audit.pool(exchange.purchase), &history.runs[reply.run?]);
        let transfer =
            history.transfers.iter().find(|transfer| Some(transfer.presentation) == reply.receipt)?;
        let is_intact =
            if reply.is_whole { run.body == reply.body } else { run.body.starts_with(&reply.body) };
        let pools = [transfer.purchase, history.exchanges[run.exchange].purchase].map(|it| audit.pool(it));
        Some(is_intact && transfer.at < reply.at && pools == [pool; 2])
    };
    let served = audit.replies().filter(|(_, _, reply)| reply.cache.is_some() || reply.status == 200);
    let wrong = served.filter(|(_, exchange, reply)| is_right(exchange, reply) != Some(true));
    wrong.map(|(index, ..)| format!("e{index} got goods that are not its payer's")).collect()
}

pub(super) fn wrong_books(audit: &Audit<'_>) -> Vec<String> {
    let history = audit.history;
    let booked = |kind| if let EventKind::Settled { transaction, .. } = kind { transaction } else { None };
    let unbooked = history
        .transfers
        .iter()
        .filter(|it| !history.events.iter().any(|event| booked(event.kind) == Some(it.presentation)));
    let untrue = history.events.iter().filter(|event| {
        event.kind != EventKind::Unresolved
            && !history.transfers.iter().any(|it| Some(it.presentation) == booked(event.kind))
    });
    unbooked
        .map(|transfer| format!("t{} raised no event", transfer.presentation))
        .chain(untrue.map(|event| format!("a false event: {event:?}")))
        .collect()
}

pub(super) fn unserved_buyers(audit: &Audit<'_>) -> Vec<String> {
    let is_served = |purchase| {
        audit.exchanges(purchase).any(|it| !it.is_stranger && it.reply.as_ref().is_some_and(Reply::serves))
    };
    let unserved = audit.purchases().filter(|purchase| !is_served(*purchase));
    let stuck = audit.history.exchanges.iter().enumerate().filter(|(_, exchange)| exchange.is_stuck);
    unserved
        .map(|purchase| format!("p{purchase} was never served"))
        .chain(stuck.map(|(index, _)| format!("e{index} never ended")))
        .collect()
}
