//! Plumbing that knows nothing of payments.

mod background;
pub(crate) mod body;
mod budget;
mod digest;
pub(crate) mod json;
mod key;
mod lock;
mod mend;
mod signals;
mod spool;
pub(crate) mod telemetry;
mod throttle;
mod time;
mod tree;
mod uploads;

pub use self::key::{InvalidKey, Key, Version};
pub(crate) use self::{
    background::Background,
    body::{BodyBuffer, BufferedBody, MAX_FRAME_BYTES, data_len, fits, is_encoded},
    budget::{Budget, Permit},
    digest::{Digest, Domain, Hasher},
    json::{JsonFault, MAX_DEPTH},
    lock::lock,
    mend::mend_json,
    signals::Signals,
    spool::Spool,
    throttle::Throttle,
    time::{Clock, bounded, from_unix},
    tree::Json,
    uploads::Uploads,
};

/// Any error, as a store, a facilitator or a resolver reports it.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;
