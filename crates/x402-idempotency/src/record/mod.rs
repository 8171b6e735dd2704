//! A purchase as the store holds it, and every decision about it. Nothing here does I/O.

mod binding;
mod books;
mod delivery;
mod format;
mod freshness;
mod lifetimes;
mod line;
#[cfg(test)]
mod line_tests;
mod purchase;
mod response;
mod retry;
#[cfg(test)]
mod retry_tests;
mod standing;
#[cfg(test)]
pub(crate) mod tests;
mod transitions;

pub use self::standing::Standing;
pub(crate) use self::{
    binding::Binding,
    delivery::{Late, Rival, Sending, Showing, is_delivery},
    format::{Unreadable, is_journal},
    lifetimes::{Lifetimes, NOTE_INTERVAL, NOTE_TTL, USUAL_TTL},
    line::{Departure, Guest, Guests, Keeper, Line, LineRules, Offer, Turn, Wish},
    purchase::{Delivery, Origin, Record, Retention},
    response::{HeaderFilter, Object, ResponseHead, SavedResponse},
    retry::{Asker, Differs, Fit, HandOver, Retry, RetryOptions, Step},
    standing::Charged,
    transitions::{Presentation, Settlement, WrongState},
};
