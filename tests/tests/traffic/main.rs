//! Real traffic: streams, other protocol versions and rails, other spellings, bad input, and who may replay.

#[macro_use]
mod support;

mod bodies;
mod books;
mod bypass;
mod callers;
mod erasing;
mod escaping;
mod fulfilment;
mod hand_over;
mod idempotency_keys;
mod joining;
mod json_rpc;
mod large;
mod limits;
mod load;
mod lookup;
mod owed;
mod own_paywall;
mod payments;
mod policies;
mod rails;
mod requests;
mod resent;
mod settings;
mod shapes;
mod soak;
mod socket;
mod streams;
mod unprotected;
mod unresolved;
mod upgrade;
mod versions;
