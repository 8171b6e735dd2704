//! The auditor. It reads the plan, the ledger and what could be seen from outside, and uses nothing
//! of the product: not its types, its records or its rules.

mod books;
mod bounds;
mod callers;
mod money;
mod service;
mod statements;
mod stock;

use std::fmt;

use crate::{
    history::{Exchange, History, Moment, Reply, Terms, Transfer},
    plan::Plan,
};

/// What the auditor checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Promise {
    /// A purchase settles at most one authorization.
    ChargedOnce,
    /// If money may have moved, a paid request is not answered with 402.
    NeverAPriceForAnUnknown,
    /// A paid purchase gets its response, or its receipt where none is owed.
    PaidMeansServed,
    /// Nothing is shown before its payment, and one authorization buys one purchase.
    ServedMeansPaid,
    /// No caller is shown bytes that were made for another, and a new session gets no second response.
    Private,
    /// A request that arrives while the answer is saved does not run the handler.
    AnsweredOnce,
    /// Waiting and stored bytes have limits, and nothing is charged without a record.
    Bounded,
    /// Receipts, a problem's `payment` and the outcome lookup never lie.
    Truthful,
    /// Each settlement raises an event and makes one sale, which is fulfilled. No event or sale is false.
    Booked,
    /// Each buyer that keeps trying is served once the faults stop.
    Live,
}

/// A broken promise.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    /// Which.
    pub promise: Promise,
    /// How, in the words of the trace.
    pub detail: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.promise, self.detail)
    }
}

type Check = fn(&Audit<'_>) -> Vec<String>;

pub(crate) fn audit(plan: &Plan, history: &History) -> Vec<Violation> {
    let everywhere: &[(Promise, Check)] = &[
        (Promise::Bounded, bounds::remains),
        (Promise::Booked, books::wrong_ledger),
        (Promise::Private, callers::bytes_of_others),
    ];
    let identified: &[(Promise, Check)] = &[
        (Promise::ChargedOnce, money::second_charges),
        (Promise::NeverAPriceForAnUnknown, money::prices_for_unknowns),
        (Promise::ServedMeansPaid, money::unpaid_goods),
        (Promise::PaidMeansServed, service::wrong_goods),
        (Promise::AnsweredOnce, service::needless_runs),
        (Promise::AnsweredOnce, service::discarded_answers),
        (Promise::AnsweredOnce, service::changed_answers),
        (Promise::Bounded, bounds::unrecorded_presentations),
        (Promise::Bounded, bounds::long_waits),
        (Promise::Bounded, bounds::large_writes),
        (Promise::Bounded, bounds::extra_free_runs),
        (Promise::Truthful, statements::false_replies),
        (Promise::Truthful, statements::false_lookups),
        (Promise::Booked, statements::wrong_books),
        (Promise::Live, service::unserved_buyers),
    ];
    let guarded: &[(Promise, Check)] = &[
        (Promise::ServedMeansPaid, money::shared_authorizations),
        (Promise::PaidMeansServed, service::withheld_responses),
        (Promise::PaidMeansServed, service::undelivered_purchases),
        (Promise::Private, callers::second_responses),
        (Promise::Private, callers::served_guessers),
    ];
    let stock: &[(Promise, Check)] = &[
        (Promise::ChargedOnce, stock::payments_for_nothing),
        (Promise::NeverAPriceForAnUnknown, stock::prices_for_used_payments),
        (Promise::NeverAPriceForAnUnknown, stock::prices_for_empty_wallets),
        (Promise::PaidMeansServed, stock::needless_refusals),
        (Promise::ServedMeansPaid, stock::work_for_nothing),
        (Promise::ServedMeansPaid, stock::wrong_goods),
        (Promise::ServedMeansPaid, stock::shared_responses),
        (Promise::ServedMeansPaid, stock::served_strangers),
        (Promise::Booked, stock::wrong_books),
        (Promise::Live, stock::unserved_buyers),
    ];
    let audit = Audit { plan, history };
    let by_buyers = if plan.stock { stock } else { identified };
    let checks =
        everywhere.iter().chain(by_buyers).chain(guarded.iter().filter(|_| plan.is_guarded() && !plan.stock));
    checks
        .flat_map(|&(promise, check)| {
            check(&audit).into_iter().map(move |detail| Violation { promise, detail })
        })
        .collect()
}

struct Audit<'a> {
    plan: &'a Plan,
    history: &'a History,
}

impl Audit<'_> {
    fn purchases(&self) -> std::ops::Range<usize> {
        0..self.plan.purchases.len()
    }

    fn replies(&self) -> impl Iterator<Item = (usize, &Exchange, &Reply)> {
        let exchanges = self.history.exchanges.iter().enumerate();
        exchanges.filter_map(|(index, exchange)| Some((index, exchange, exchange.reply.as_ref()?)))
    }

    fn exchanges(&self, purchase: usize) -> impl Iterator<Item = &Exchange> {
        self.history.exchanges.iter().filter(move |exchange| exchange.purchase == purchase)
    }

    /// The transfers that were made for a purchase.
    fn charges(&self, purchase: usize) -> impl Iterator<Item = &Transfer> {
        self.history.transfers.iter().filter(move |transfer| transfer.purchase == purchase)
    }

    /// The transfers that a purchase may call its payment by some moment. The plain layer binds
    /// nothing, so there it is any that spent a nonce which was sent for the purchase.
    fn payments(&self, purchase: usize, by: Moment) -> impl Iterator<Item = &Transfer> {
        let was_sent = move |nonce| self.exchanges(purchase).any(|exchange| self.nonce(exchange) == nonce);
        self.history.transfers.iter().filter(move |transfer| {
            transfer.at < by
                && (transfer.purchase == purchase || (!self.plan.is_guarded() && was_sent(transfer.nonce)))
        })
    }

    fn is_paid(&self, purchase: usize, by: Moment) -> bool {
        self.payments(purchase, by).next().is_some()
    }

    fn is_paid_in(&self, purchase: usize, by: Moment, transaction: Option<usize>) -> bool {
        self.payments(purchase, by).any(|transfer| Some(transfer.presentation) == transaction)
    }

    /// A presentation that belies "nothing was charged", if the seller looked after `asked` and the
    /// buyer was told at `told`. One that was made between the two proves nothing: no answer can
    /// know what happens while it travels.
    fn charge_in_the_air(&self, purchase: usize, asked: Moment, told: Moment) -> Option<usize> {
        let History { presentations, authorizations, transfers, cancellations, .. } = self.history;
        presentations.iter().enumerate().position(|(index, presented)| {
            let signed = authorizations[presented.authorization];
            let is_spent =
                transfers.iter().any(|transfer| transfer.nonce == signed.nonce && transfer.at < told)
                    || cancellations.iter().any(|(nonce, at)| *nonce == signed.nonce && *at < told);
            let could_move = presented.was_broadcast && told.time < signed.valid_before && !is_spent;
            let moved = transfers.iter().any(|transfer| transfer.presentation == index);
            presented.purchase == purchase && presented.at < asked && (moved || could_move)
        })
    }

    /// The same for a reply, which must also take in all that happened while the paywall ran.
    fn charge_behind(&self, exchange: &Exchange, reply: &Reply) -> Option<usize> {
        self.charge_in_the_air(exchange.purchase, exchange.left_paywall.unwrap_or(exchange.sent), reply.at)
    }

    /// Whether the server took the last byte of goods.
    fn is_delivery(&self, exchange: &Exchange) -> bool {
        exchange.handed_over && exchange.offered.is_some_and(|offer| self.history.runs[offer.run].is_goods())
    }

    /// Whether all that it has is a guessable identifier, and a payment that others may have seen.
    fn may_be_a_copy(&self, exchange: &Exchange) -> bool {
        let mut presentations = self.history.presentations.iter();
        exchange.is_resent
            && self.plan.purchases[exchange.purchase].guessable
            && presentations.any(|presented| presented.authorization == exchange.authorization)
    }

    fn terms_paid(&self, transaction: usize) -> Terms {
        self.history.authorizations[self.history.presentations[transaction].authorization].terms
    }

    fn nonce(&self, exchange: &Exchange) -> usize {
        self.history.authorizations[exchange.authorization].nonce
    }
}
