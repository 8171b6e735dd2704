//! Finds the purchase that a request names.

mod by_identifier;
mod by_payer;
mod hand_over;
mod name;
mod unverified;

pub(crate) use self::name::{refuse_named, serve_named};
