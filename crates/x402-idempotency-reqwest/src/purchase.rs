use std::fmt;

use reqwest::Url;
use x402_idempotency::Authorization;

use crate::record::{Record, State};

/// A purchase as the journal had it at one moment.
///
/// `Display` tells a person or a model where it stands and what to do next. Neither that nor `Debug`
/// shows the identifier, the payment or the URL.
#[derive(Clone, derive_more::Debug)]
#[debug("Purchase {{ name: {:?}, standing: {:?}, transaction: {:?}, .. }}", self.name(), self.standing(), self.transaction())]
pub struct Purchase(Box<Record>);

/// What is known of a purchase's money.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Standing {
    /// A call is under way or was cut short, and had saved no payment when last seen.
    Claimed,
    /// A payment may have been sent. It may have settled, or may yet.
    Unresolved,
    /// It is paid.
    Settled,
    /// Nothing was paid, and nothing that was signed can still settle.
    NotSettled,
}

impl Purchase {
    /// The name that the caller gave it.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Its request's method.
    pub fn method(&self) -> &str {
        &self.0.request.method
    }

    /// Its request's URL.
    pub fn url(&self) -> &Url {
        &self.0.request.url
    }

    /// What is known of its money.
    pub fn standing(&self) -> Standing {
        match self.0.state {
            State::Claimed => Standing::Claimed,
            State::Signed(_) => Standing::Unresolved,
            State::Settled(_) => Standing::Settled,
            State::NotSettled => Standing::NotSettled,
        }
    }

    /// The transaction's hash, if anyone named one. While the purchase is unresolved, it may be the
    /// hash of a transaction that failed or was never mined.
    pub fn transaction(&self) -> Option<&str> {
        self.0.payment()?.transaction.as_deref()
    }

    /// What to look for on the chain, for a settled or an unresolved purchase.
    pub fn authorization(&self) -> Option<Authorization> {
        self.0.payment()?.authorization()
    }

    pub(crate) fn new(record: Record) -> Self {
        Self(Box::new(record))
    }

    pub(crate) fn record(&self) -> &Record {
        &self.0
    }

    /// The name and any transaction, with which every message opens.
    pub(crate) fn subject(&self) -> String {
        match self.transaction() {
            Some(hash) => format!("Purchase {:?} (transaction {hash})", self.name()),
            None => format!("Purchase {:?}", self.name()),
        }
    }
}

impl fmt::Display for Purchase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let advice = match self.standing() {
            Standing::Claimed => {
                "is unresolved: it was started, and a payment may be attempted at any moment. Do not pay for \
                 it any other way. Repeat the request later under the same name."
            }
            Standing::Unresolved => {
                "is unresolved: a payment was attempted, and may have settled or may yet. Do not pay again, \
                 and do not use a new name. Repeat the request later under the same name."
            }
            Standing::Settled => {
                "is settled: a payment was made. Do not pay again. If you lack the response, repeat the \
                 request under the same name, which is free, or take the transaction to the seller."
            }
            Standing::NotSettled => {
                "is not settled: nothing was charged, and no payment attempted for it can still settle. To \
                 try again, repeat the request under the same name."
            }
        };
        write!(f, "{} {advice}", self.subject())
    }
}
