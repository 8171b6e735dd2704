use std::sync::Arc;

use http::{header::AUTHORIZATION, request::Parts};

use crate::{
    attempt::Endpoint,
    base::{Key, Signals},
    engine::LiveResponse,
    fingerprint::Subject,
    protocol::{Identifier, Payment, Spend},
    record::{Asker, Record},
};

/// A request whose payment names a purchase.
#[derive(Clone, Copy)]
pub(super) struct PaidRequest<'a> {
    pub(super) endpoint: &'a Arc<Endpoint>,
    pub(super) signals: &'a Signals,
    pub(super) subject: Subject<'a>,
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
    /// From the line of its payer, which is verified.
    Heir {
        spend: Spend,
        pays_more: bool,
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

    /// What its payment spends, if that is verified and is not the one that `record` is of.
    pub(super) fn new_spend(&self, record: &Record) -> Option<Spend> {
        let (Role::Keyed(spend) | Role::Heir { spend, .. }) = self.role else { return None };
        (record.payment() != Some(self.payment().digest())).then_some(spend)
    }

    /// The response to this purchase that this process is producing, if the request may have it.
    pub(super) fn live_response(&self, record: &Record) -> Option<Arc<LiveResponse>> {
        let live = self.endpoint.context.streams.find(&self.key, record.fingerprint())?;
        let asker = self.asker(&live.record);
        let is_for_heir = matches!(asker, Asker::Heir { .. }) && live.status.as_u16() < 400;
        ((asker == Asker::Buyer || is_for_heir) && live.record.is_open_to(asker)).then_some(live)
    }

    pub(super) fn asker(&self, record: &Record) -> Asker {
        let has_secret = || {
            let Subject { scoped, head, .. } = self.subject;
            let has_credentials =
                record.fingerprint().lists_credentials() && self.subject.fingerprint().lists_credentials();
            scoped
                || (has_credentials && head.headers.get(AUTHORIZATION).is_some_and(|value| !value.is_empty()))
        };
        match self.role {
            Role::Identified(_) => Asker::Buyer,
            Role::Keyed(_) if self.new_spend(record).is_some() => Asker::Buyer,
            Role::Heir { pays_more, .. } => Asker::Heir { pays_more },
            Role::Resent { is_verified: false } if record.payment() != Some(self.payment().digest()) => {
                Asker::Onlooker
            }
            _ if self.endpoint.route.replays_resent_payments || has_secret() => Asker::Buyer,
            _ => Asker::Stranger,
        }
    }
}
