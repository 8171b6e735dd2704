//! One purchase, as the code works with it. What is stored is in [`super::format`].

use std::time::{Duration, SystemTime};

use super::fingerprint::{Fingerprint, Mark};
use crate::{
    base::{Digest, Key, from_unix},
    payment::Payment,
    x402::{Authorization, Payload, ReceiptHeader, payment_in},
};

/// One purchase. It changes only through its [transitions](super::transitions).
#[derive(Clone)]
pub(crate) struct Record {
    pub(super) fingerprint: Fingerprint,
    /// So that a sweep leaves it to the seller whose books it belongs in.
    pub(super) namespace: String,
    /// When it was claimed, since the Unix epoch.
    pub(super) claimed_at: Duration,
    /// How long after each write its owner counts as alive. `None` when it has no owner.
    pub(super) lease: Option<Duration>,
    /// Kept here so that a sweeper or an operator needs none of the route's settings.
    pub(super) retention: Retention,
    /// Known once the payment is verified.
    pub(super) payer: Option<String>,
    /// Whether the paywall settled before it ran the handler.
    pub(super) settled_first: bool,
    /// The terms to verify a fresh proof under, where a payment does not carry its own.
    pub(super) proof_terms: Option<String>,
    /// The credentials of its first request, or of the last that was sent a response. `None` before version 4.
    pub(super) caller: Option<Mark>,
    /// The line that lists it, so that a sweep can keep that for as long as this is unresolved.
    pub(super) line: Option<Key>,
    pub(super) kind: Kind,
    /// Whether its payment was pinned by the plain rules, with no guard to see it settle.
    pub(super) is_unguarded: bool,
    /// An operator can mark these in any state, since a sale is booked before its record says that it is paid.
    pub(super) is_refunded: bool,
    pub(super) is_erased: bool,
    pub(super) state: State,
    pub(super) books: Option<Box<Books>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Identified,
    /// It was bought with no identifier, so no secret names it.
    Unidentified,
}

/// The one free run for a response that was sent and not stored, and may have died in a socket's buffer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum SecondChance {
    #[default]
    None,
    Open,
    Taken,
}

#[derive(Clone, Copy)]
pub(crate) struct Retention {
    pub(crate) record: Duration,
    pub(crate) response: Duration,
}

#[derive(Clone)]
pub(super) enum State {
    /// Claimed by a guarded request. Settle has not been called.
    Running,
    /// One authorization is pinned, and may have been presented.
    Settling(Pinned),
    Paid(Paid),
    /// A plain route's paywall let the response through with no receipt.
    Unproven(Pinned),
}

#[derive(Clone)]
pub(super) struct Pinned {
    pub(super) source: Source,
    pub(super) presentations: u32,
    pub(super) transaction: Option<String>,
}

#[derive(Clone)]
pub(super) enum Source {
    /// The exact settle request, as a guard saw it.
    SettleRequest(String),
    /// The buyer's payment, less its extensions. The plain layer sees no settle request.
    Payment(String),
}

#[derive(Clone)]
pub(super) struct Paid {
    pub(super) receipt: ReceiptHeader,
    pub(super) payment: Digest,
    pub(super) delivery: Delivery,
    pub(super) runs: FreeRuns,
    /// Set while a response is on its way with no lease: for how long after each write that holds.
    pub(super) sending: Option<Duration>,
}

/// What became of a paid purchase's free runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct FreeRuns {
    /// How many have shown goods.
    pub(super) shown: u8,
    /// How many in a row have shown nothing.
    pub(super) fruitless: u8,
    /// Whether the latest response is of one that has shown nothing yet.
    pub(super) is_uncounted: bool,
    /// Whether the one for somebody who only sends the payment again is used up.
    pub(super) was_resent: bool,
    pub(super) second_chance: SecondChance,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Delivery {
    /// No response was delivered. One may be stored.
    Owed,
    /// A response was delivered, and stored. It may have expired since.
    Stored,
    /// No response was stored, and none is owed.
    NotKept,
}

/// Only a seller with a ledger keeps these.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Books {
    pub(super) origin: Origin,
    /// Set when the purchase is paid, since the pinned payment goes then.
    pub(super) terms: Option<Terms>,
    pub(super) status: Option<u16>,
    /// The status, and whether it was delivered, as the ledger has them.
    pub(super) booked: Option<(Option<u16>, bool)>,
}

/// What only the request shows, so that a sweeper or an operator can book its sale.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Origin {
    pub(super) method: Option<String>,
    pub(super) route: Option<String>,
    pub(super) label: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Terms {
    pub(super) scheme: Option<String>,
    pub(super) network: Option<String>,
    pub(super) asset: Option<String>,
    pub(super) amount: Option<String>,
    pub(super) recipient: Option<String>,
    /// On a known rail, what the payment used up.
    pub(super) spent: Option<Digest>,
    /// Whether a guard took the payment, and so sees the delivery.
    pub(super) is_guarded: bool,
    pub(super) is_recovered: bool,
}

impl Record {
    pub(crate) fn fingerprint(&self) -> &Fingerprint {
        &self.fingerprint
    }

    pub(crate) fn namespace(&self) -> &str {
        &self.namespace
    }

    pub(crate) fn claimed_at(&self) -> SystemTime {
        from_unix(self.claimed_at)
    }

    /// Since the Unix epoch.
    pub(crate) fn began(&self) -> Duration {
        self.claimed_at
    }

    pub(crate) fn settled_first(&self) -> bool {
        self.settled_first
    }

    pub(crate) fn caller(&self) -> Option<Mark> {
        self.caller
    }

    pub(crate) fn is_unguarded(&self) -> bool {
        self.is_unguarded
    }

    pub(crate) fn line(&self) -> Option<Key> {
        self.line
    }

    /// Whether a facilitator has named a transaction for the pinned payment, which may have made that public.
    pub(crate) fn was_broadcast(&self) -> bool {
        self.pinned().is_some_and(|pinned| pinned.transaction.is_some())
    }

    pub(crate) fn proof_terms(&self) -> Option<&str> {
        self.proof_terms.as_deref()
    }

    /// The verified payer. A purchase that the plain layer pinned has only the one that its payment names.
    pub(crate) fn payer(&self) -> Option<String> {
        self.payer.clone().or_else(|| self.pinned_payment()?.payer)
    }

    /// The receipt, once the purchase is paid.
    pub(crate) fn receipt(&self) -> Option<&ReceiptHeader> {
        self.paid().map(|paid| &paid.receipt)
    }

    pub(crate) fn presentations(&self) -> Option<u32> {
        self.pinned().map(|pinned| pinned.presentations)
    }

    /// The settle request that a guard pinned.
    pub(crate) fn settle_request(&self) -> Option<&str> {
        match &self.pinned()?.source {
            Source::SettleRequest(request) => Some(request),
            Source::Payment(_) => None,
        }
    }

    pub(crate) fn pinned_payment(&self) -> Option<Payment> {
        match &self.pinned()?.source {
            Source::SettleRequest(json) => payment_in(json).ok(),
            Source::Payment(json) => Some(Payload::parse(json).ok()?.payment()),
        }
    }

    /// The digest of the payment that is pinned or was settled.
    pub(crate) fn payment(&self) -> Option<Digest> {
        self.paid().map(|paid| paid.payment).or_else(|| Some(self.pinned_payment()?.digest))
    }

    /// The pinned authorization, with the hints that a resolver can use.
    pub(crate) fn authorization(&self) -> Option<Authorization> {
        let pinned = self.pinned()?;
        let mut authorization = match &pinned.source {
            Source::SettleRequest(json) => Authorization::from_request(json).ok()?,
            Source::Payment(json) => Authorization::from_payment(json).ok()?,
        };
        if let Some(hash) = &pinned.transaction {
            authorization = authorization.with_transaction(hash);
        }
        Some(authorization.with_pinned_at(self.claimed_at()))
    }

    pub(super) fn paid(&self) -> Option<&Paid> {
        if let State::Paid(paid) = &self.state { Some(paid) } else { None }
    }

    pub(super) fn paid_mut(&mut self) -> Option<&mut Paid> {
        if let State::Paid(paid) = &mut self.state { Some(paid) } else { None }
    }

    /// Until it is paid there are none.
    pub(super) fn runs(&self) -> FreeRuns {
        self.paid().map(|paid| paid.runs).unwrap_or_default()
    }

    fn pinned(&self) -> Option<&Pinned> {
        match &self.state {
            State::Settling(pinned) | State::Unproven(pinned) => Some(pinned),
            State::Running | State::Paid(_) => None,
        }
    }
}
