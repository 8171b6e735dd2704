//! Where records live.
//!
//! A store knows nothing of payments. It keeps opaque, versioned records, each with an optional
//! response beside it. Implement [`Store`] to add a backend, and run the conformance suite of
//! `x402-idempotency-testkit` on it.
//!
//! These first bytes are reserved. Start anything else that you keep in the same store with another,
//! and never write it as [open](Write::is_open), or the operator lists it as unreadable.
//!
//! | First byte | Starts |
//! |---|---|
//! | `P` | a purchase's record |
//! | `B` | the binding of an authorization to its purchase |
//! | `R` | a response |
//! | `T` | a note of how long records were kept lately |
//! | `L` | a list of one payer's identical purchases |
//! | `J` | a record of a buyer's journal |

mod bodies;
mod client;
mod contract;
mod memory;
mod write;

pub(crate) use self::client::StoreClient;

/// What records and responses are made of.
pub use bytes::Bytes;

pub use self::{
    bodies::BodyStore,
    contract::{DurableStore, Entry, Fetch, Store, StoreError, USUAL_TIMEOUT},
    memory::MemoryStore,
    write::{ResponseWrite, Write},
};
pub use crate::base::{InvalidKey, Key, Version};
