use http::{Method, request::Parts};

use crate::{
    base::Key,
    engine::{incoming::Incoming, lease::Lease, owner::Attempt},
    payment::{Identifier, Payment, Spend},
    purchase::{Caller, Offer, Record, Subject},
};

/// A request whose payment names a purchase.
#[derive(Clone, Copy)]
pub(crate) struct PaidRequest<'a> {
    pub(crate) incoming: Incoming<'a>,
    pub(crate) subject: Subject<'a>,
    /// The salt of its fingerprint in a record before version 4, if that was another.
    pub(crate) former_salt: Option<&'a str>,
    pub(crate) caller: &'a Caller,
    pub(crate) key: Key,
    pub(crate) found_by: FoundBy<'a>,
}

/// How a request came by the key of its purchase.
#[derive(Clone, Copy)]
pub(crate) enum FoundBy<'a> {
    Identifier(&'a Identifier),
    /// By its `Idempotency-Key`, for a payer that is verified.
    Key(Spend),
    /// By its own authorization, which is verified. A record that is there was made with it.
    Authorization,
    /// From the line of its payer, which is verified. With today's price.
    HandOver {
        spend: Spend,
        price: u128,
        offer: Offer,
    },
    /// By an authorization that can make no purchase, since it was used for this one.
    UsedAuthorization {
        is_verified: bool,
    },
}

impl<'a> PaidRequest<'a> {
    pub(crate) fn payment(&self) -> &'a Payment {
        self.subject.payment
    }

    pub(crate) fn head(&self) -> &'a Parts {
        self.subject.head
    }

    pub(crate) fn identifier(&self) -> Option<&'a Identifier> {
        if let FoundBy::Identifier(identifier) = self.found_by { Some(identifier) } else { None }
    }

    /// Whether its payment makes the purchase if that is absent.
    pub(crate) fn may_buy(&self) -> bool {
        !matches!(self.found_by, FoundBy::HandOver { .. } | FoundBy::UsedAuthorization { .. })
    }

    pub(crate) fn has_payment_of(&self, record: &Record) -> bool {
        record.payment() == Some(self.payment().digest)
    }

    /// What its payment spends, if that is verified and is not the one that `record` is of.
    pub(crate) fn new_spend(&self, record: &Record) -> Option<Spend> {
        let (FoundBy::Key(spend) | FoundBy::HandOver { spend, .. }) = self.found_by else { return None };
        (!self.has_payment_of(record)).then_some(spend)
    }

    pub(crate) fn attempt(&self, lease: Lease) -> Attempt<'a> {
        let Incoming { endpoint, signals, payment, head, .. } = self.incoming;
        let (caller, identifier) = (self.caller, self.identifier());
        Attempt {
            endpoint,
            lease,
            payment,
            caller,
            signals,
            identifier,
            is_head: head.method == Method::HEAD,
        }
    }
}
