//! The journal's state machine, free of I/O.
//!
//! ```text
//!               saved            a receipt or proof
//!    Claimed ---------> Signed --------------------> Settled
//!      ^ |                 |
//!      | v nothing signed  | proof that it can never settle
//!   NotSettled <-----------+
//! ```
//!
//! A payment is sent only after a write that holds it was acknowledged, and only a `Claimed` record
//! takes a new one. So paying once rests on compare-and-swap. The lease only keeps two processes from
//! asking the seller at the same time.

mod format;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub(crate) use self::format::{is_foreign, key};
use crate::{payment::Payment, request::Fingerprint};

/// It holds the identifier, so it has no `Debug`. Its fields are part of the stored format.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Record {
    pub(crate) name: String,
    pub(crate) request: Fingerprint,
    pub(crate) identifier: String,
    lease: Option<Lease>,
    pub(crate) state: State,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum State {
    /// No payment that could settle has been saved, so none is out.
    Claimed,
    /// The payment may have been sent.
    Signed(Payment),
    /// The payment is kept because sending it again is how a seller is asked for a replay.
    Settled(Payment),
    NotSettled,
}

/// Keeps others off the purchase, from the record's last write on the store's clock.
#[derive(Clone, Serialize, Deserialize)]
struct Lease {
    /// With no holder, this is the pause that the seller asked for.
    holder: Option<Holder>,
    lasts: Duration,
}

/// Names one call.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Holder([u8; 16]);

impl Holder {
    pub(crate) fn random() -> Self {
        Self(rand::random())
    }
}

/// What has come to be known of one payment.
#[derive(Clone)]
pub(crate) enum Finding {
    Settled(Option<String>),
    Never,
    /// A failure receipt named this transaction.
    Hint(String),
}

/// Why a lease cannot be taken yet.
#[derive(Clone, Copy)]
pub(crate) enum Blocked {
    Held,
    Paused(Duration),
}

impl Record {
    pub(crate) fn new(name: &str, request: Fingerprint) -> Self {
        let identifier = format!("pay_{:032x}", rand::random::<u128>());
        Self { name: name.to_owned(), request, identifier, lease: None, state: State::Claimed }
    }

    pub(crate) fn is_open(&self) -> bool {
        matches!(self.state, State::Claimed | State::Signed(_))
    }

    pub(crate) fn payment(&self) -> Option<&Payment> {
        match &self.state {
            State::Signed(payment) | State::Settled(payment) => Some(payment),
            State::Claimed | State::NotSettled => None,
        }
    }

    fn is_held_by(&self, holder: Holder) -> bool {
        self.lease.as_ref().is_some_and(|lease| lease.holder == Some(holder))
    }

    /// `age` is the time since the last write.
    pub(crate) fn take(&mut self, holder: Holder, lasts: Duration, age: Duration) -> Result<(), Blocked> {
        match &self.lease {
            Some(lease) if age < lease.lasts && !self.is_held_by(holder) => {
                return Err(lease.holder.map_or(Blocked::Paused(lease.lasts - age), |_| Blocked::Held));
            }
            _ => self.lease = Some(Lease { holder: Some(holder), lasts }),
        }
        if matches!(self.state, State::NotSettled) {
            self.state = State::Claimed;
        }
        Ok(())
    }

    /// Returns `false` if the lease has passed to another.
    pub(crate) fn renew(&mut self, holder: Holder, lasts: Duration) -> bool {
        let held = self.is_held_by(holder);
        if held {
            self.lease = Some(Lease { holder: Some(holder), lasts });
        }
        held
    }

    /// Returns whether the payment is now the purchase's. If not, it must never be sent.
    pub(crate) fn save(&mut self, holder: Holder, payment: &Payment) -> bool {
        let admitted = self.is_held_by(holder) && matches!(self.state, State::Claimed);
        if admitted {
            self.state = State::Signed(payment.clone());
        }
        admitted
    }

    /// Findings are facts, so they need no lease. Returns whether this one was news.
    pub(crate) fn learn(&mut self, about: &Payment, finding: &Finding) -> bool {
        match (&mut self.state, finding) {
            (State::Settled(_), _) => return false,
            // Whatever has been signed since, nothing more may be.
            (_, Finding::Settled(transaction)) => {
                self.state = State::Settled(Payment { transaction: transaction.clone(), ..about.clone() });
            }
            (State::Signed(payment), Finding::Never) if payment.is(about) => self.state = State::NotSettled,
            (State::Signed(payment), Finding::Hint(hash)) if payment.is(about) => {
                payment.transaction = Some(hash.clone());
            }
            _ => return false,
        }
        true
    }

    /// Ends the holder's turn. Returns `false` if another had ended it already.
    pub(crate) fn give_back(&mut self, holder: Holder, pause: Option<Duration>) -> bool {
        let held = self.is_held_by(holder);
        if held {
            self.lease = pause.map(|lasts| Lease { holder: None, lasts });
            if matches!(self.state, State::Claimed) {
                self.state = State::NotSettled;
            }
        }
        held
    }

    /// Readies a write by someone who is not the holder, which would otherwise renew the lease.
    pub(crate) fn age_lease(&mut self, age: Duration) {
        if let Some(lease) = &mut self.lease {
            lease.lasts = lease.lasts.saturating_sub(age);
        }
    }
}

#[cfg(test)]
mod tests;
