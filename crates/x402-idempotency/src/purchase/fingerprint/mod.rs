//! What makes two requests the same purchase. The algorithm is part of the stored format.
//!
//! A fingerprint lists named parts. A retry is compared on the parts that its record lists, so a
//! change of settings strands no purchase.

mod caller;
mod content;
mod cookies;
mod credentials;
mod parts;
mod target;
mod unnamed;

pub use self::parts::Part;
pub(crate) use self::{
    caller::{Caller, Mark},
    content::{Content, TooDeep},
    cookies::sets_personal_cookie,
    parts::{Fingerprint, FingerprintSettings, Naming, Subject},
    unnamed::{FORMER_CREDENTIALS, Unnamed},
};
