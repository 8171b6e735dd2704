//! Purchases through real paywalls, counted at the mock facilitator.

mod any_buyer;
mod concurrency;
mod conflict;
mod delivery;
mod guard;
mod operator;
mod processes;
mod recovery;
mod refusals;
mod replay;
mod telemetry;
mod wiring;
