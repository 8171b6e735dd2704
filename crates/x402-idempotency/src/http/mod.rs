//! The front: the tower layers and their settings. A problem is rendered here, and nowhere else.

mod checkpoint;
mod credential;
mod detach;
mod extract;
mod guard;
mod idempotency;
mod idempotency_key;
mod lookup;
mod render;
mod request_body;
mod route;
mod serve;
mod service;
mod writes;

pub use self::{
    checkpoint::{Checkpoint, run_handler},
    extract::MissingPurchase,
    guard::{Guard, GuardedRoute, McpMessage},
    idempotency::{Idempotency, IdempotencyBuilder},
    lookup::OutcomeLookup,
    route::{Guarded, Plain, Route},
    service::{GuardLayer, IdempotencyLayer, IdempotencyService},
    writes::CheckedWrites,
};
