use std::sync::Arc;

use http::{Method, request::Parts};

use crate::{
    attempt::{Attempt, Endpoint},
    base::{Key, Signals},
    engine::Lease,
    fingerprint::{Caller, Subject},
    protocol::{Identifier, Payment, Spend},
    record::{Offer, Record},
};

/// A request whose payment names a purchase.
#[derive(Clone, Copy)]
pub(super) struct PaidRequest<'a> {
    pub(super) endpoint: &'a Arc<Endpoint>,
    pub(super) signals: &'a Signals,
    pub(super) subject: Subject<'a>,
    /// The salt of its fingerprint in a record before version 4, if that was another.
    pub(super) former_salt: Option<&'a str>,
    pub(super) caller: &'a Caller,
    pub(super) key: Key,
    pub(super) role: Role<'a>,
}

/// How a request came by the key of its purchase.
#[derive(Clone, Copy)]
pub(super) enum Role<'a> {
    Identified(&'a Identifier),
    /// By its `Idempotency-Key`, for a payer that is verified.
    Keyed(Spend),
    /// By its own authorization, which is verified. A record that is there was made with it.
    Unnamed,
    /// From the line of its payer, which is verified. With today's price.
    Heir {
        spend: Spend,
        price: u128,
        offer: Offer,
    },
    /// By an authorization that can make no purchase, since it was used for this one.
    Resent {
        is_verified: bool,
    },
}

impl<'a> PaidRequest<'a> {
    pub(super) fn payment(&self) -> &'a Payment<'a> {
        self.subject.payment
    }

    pub(super) fn head(&self) -> &'a Parts {
        self.subject.head
    }

    pub(super) fn identifier(&self) -> Option<&'a Identifier> {
        if let Role::Identified(identifier) = self.role { Some(identifier) } else { None }
    }

    /// Whether its payment makes the purchase if that is absent.
    pub(super) fn may_buy(&self) -> bool {
        !matches!(self.role, Role::Heir { .. } | Role::Resent { .. })
    }

    pub(super) fn has_payment_of(&self, record: &Record) -> bool {
        record.payment() == Some(self.payment().digest())
    }

    /// What its payment spends, if that is verified and is not the one that `record` is of.
    pub(super) fn new_spend(&self, record: &Record) -> Option<Spend> {
        let (Role::Keyed(spend) | Role::Heir { spend, .. }) = self.role else { return None };
        (!self.has_payment_of(record)).then_some(spend)
    }

    pub(super) fn attempt(&self, lease: Lease) -> Attempt<'a> {
        let Self { endpoint, signals, caller, .. } = *self;
        let (is_unnamed, is_head) = (self.identifier().is_none(), self.head().method == Method::HEAD);
        Attempt { endpoint, lease, payment: self.payment(), caller, signals, is_unnamed, is_head }
    }
}
