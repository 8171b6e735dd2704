#![doc = include_str!("../README.md")]
//!
//! # How it is built
//!
//! The proxy makes no decision about money. To the [guard](x402_idempotency::guard::Guard) it is a paywall, which
//! forwards a request to the app and makes the app's verify and settle calls on that request's task.
//!
//! | Module | |
//! |---|---|
//! | `server` | accepts connections, limits them and drains them |
//! | `front` | takes a buyer's request to the guarded service of its path |
//! | `paths` | the settings by path |
//! | `mcp` | makes a tool call with a payment in `_meta` into a paid request, and back |
//! | `paywall`, `free_run` | forward a paid request, and answer the calls that it causes |
//! | `trial` | finds out whether a paywall that is in doubt calls the proxy |
//! | `cors` | puts the app's CORS headers on a replay or a refusal |
//! | `calls` | the inner listener, and the match of a call to its request |
//! | `app` | HTTP to the app |
//! | `facilitator` | HTTP to the real facilitator |

mod app;
mod calls;
mod cors;
mod error;
mod exchange;
mod facilitator;
mod failure;
mod free_run;
mod front;
mod mcp;
mod outbound;
mod paths;
mod paywall;
mod proxy;
mod server;
mod trial;
mod webhook;

use std::sync::{Mutex, MutexGuard, PoisonError};

use http::HeaderName;

pub use self::{
    error::SetupError,
    facilitator::Facilitator,
    paths::Paths,
    proxy::{Limits, Proxy},
    webhook::Webhook,
};

/// Tells the app which purchase a request is for. The proxy removes any that a buyer sends.
const PURCHASE_KEY: HeaderName = HeaderName::from_static("x-purchase-key");

/// Nothing here is left half changed under a lock, so poison means nothing.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
