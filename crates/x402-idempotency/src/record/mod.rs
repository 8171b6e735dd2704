//! A purchase as the store holds it, and every decision about it. Nothing here does I/O.

mod binding;
mod format;
mod lifetimes;
mod purchase;
mod response;
mod retry;
mod standing;
#[cfg(test)]
pub(crate) mod tests;
mod transitions;

pub use self::standing::Standing;
pub(crate) use self::{
    binding::Binding,
    format::{Unreadable, is_journal},
    lifetimes::{Lifetimes, NOTE_INTERVAL, NOTE_TTL, USUAL_TTL},
    purchase::{Delivery, Record, Retention},
    response::{HeaderFilter, SavedResponse},
    retry::{RetryOptions, Step},
    standing::Charged,
    transitions::{Late, Presentation, Settlement, WrongState},
};
