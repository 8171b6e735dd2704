//! Where a purchase stands. Time comes in as the age of its record's last write.

use std::time::Duration;

use super::{
    problem::Charged,
    record::{Record, State},
};

/// Where a purchase stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Standing {
    /// A request is working on it.
    InProgress,
    /// Money may have moved, and no request is finding out.
    Unresolved,
    /// A plain route served it with no receipt. It can be resolved by hand, but is not listed or swept.
    Unproven,
    /// It is paid.
    Settled,
}

impl Record {
    pub(crate) fn standing(&self, age: Duration) -> Standing {
        match self.state {
            State::Paid(_) => Standing::Settled,
            State::Settling(_) if !self.has_owner(age) => Standing::Unresolved,
            State::Unproven(_) if !self.has_owner(age) => Standing::Unproven,
            State::Running | State::Settling(_) | State::Unproven(_) => Standing::InProgress,
        }
    }

    /// Whether a request is working on it, as one can be on a paid purchase too.
    pub(crate) fn has_owner(&self, age: Duration) -> bool {
        // A `Running` record expires with its lease, so it is live for as long as it is there.
        matches!(self.state, State::Running) || self.lease.is_some_and(|lease| age < lease)
    }

    /// Whether its last writer has not given the lease up.
    pub(crate) fn has_lease(&self) -> bool {
        self.lease.is_some()
    }

    pub(crate) fn charged(&self) -> Charged {
        if self.paid().is_some() { Charged::Settled } else { Charged::Unknown }
    }

    /// Whether the response beside the record may be shown. A staged one stays shut until its payment is proven.
    pub(crate) fn shows_response(&self) -> bool {
        matches!(self.state, State::Paid(_) | State::Unproven(_))
    }
}
