//! What makes two requests the same purchase. The algorithm is part of the stored format.
//!
//! A fingerprint lists named parts. A retry is compared on the parts that its record lists, so a
//! change of settings strands no purchase.

mod content;
mod parts;
mod target;
mod unnamed;

pub use self::parts::Part;
pub(crate) use self::{
    content::{Content, TooDeep},
    parts::{Fingerprint, FingerprintSettings, Naming, Subject},
    unnamed::Unnamed,
};
