//! A purchase: what names it, what the store holds of it, and every decision about it. Nothing here does I/O.

mod binding;
mod booking;
mod delivery;
mod fingerprint;
mod format;
mod freshness;
mod lifetimes;
mod line;
#[cfg(test)]
mod line_tests;
mod problem;
mod record;
mod response;
mod retry;
#[cfg(test)]
mod retry_tests;
mod sale;
mod standing;
#[cfg(test)]
pub(crate) mod tests;
mod transitions;

pub(crate) use self::{
    binding::Binding,
    booking::amount,
    delivery::{Late, Sending, Showing, Successor, is_delivery},
    fingerprint::{
        Caller, Content, FORMER_CREDENTIALS, Fingerprint, FingerprintSettings, Mark, Naming, Subject,
        TooDeep, Unnamed,
    },
    format::{Unreadable, is_journal},
    lifetimes::{Lifetimes, NOTE_INTERVAL, NOTE_TTL, USUAL_TTL},
    line::{Assignment, Departure, Intent, Line, LineRequest, LineRequests, LineRules, LineWriter, Offer},
    problem::{Charged, SafeRetry},
    record::{Delivery, Kind, Origin, Record, Retention},
    response::{HeaderFilter, Object, ResponseHead, SavedResponse},
    retry::{Asker, Differs, Fit, HandOver, Retry, RetryOptions, Step},
    transitions::{Presentation, Settlement, WrongState},
};
pub use self::{
    fingerprint::Part,
    problem::{NoAnswer, Problem, Refusal},
    sale::Sale,
    standing::Standing,
};
