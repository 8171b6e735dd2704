//! A purchase as the store holds it, and every decision about it. Nothing here does I/O.

mod binding;
mod format;
mod purchase;
mod response;
#[cfg(test)]
mod tests;
mod transitions;

pub(crate) use self::{
    binding::Binding,
    format::{Unreadable, is_journal},
    purchase::{Delivery, Paid, Record, Retention, Source, State},
    response::{HeaderFilter, SavedResponse},
    transitions::{Late, RetryOptions, Settlement, Step},
};
