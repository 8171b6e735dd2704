#![doc = include_str!("../README.md")]
//!
//! # How it is built
//!
//! The proxy makes no decision about money. To the [guard](x402_idempotency::guard::Guard) it is a paywall, which
//! forwards a request to the app and makes the app's verify and settle calls on that request's task.
//!
//! | Module | |
//! |---|---|
//! | `running` | starts and stops the listeners |
//! | `server` | accepts connections, limits them and drains them |
//! | `front` | takes a buyer's request to the guarded service of its path |
//! | `paths` | the settings by path |
//! | `mcp` | waits for the reply to a paid tool call, and passes on what comes before it |
//! | `paywall`, `exchange` | forward a paid request, and answer the calls that it causes |
//! | `trial`, `spoil`, `throwaway` | find out whether a paywall that is in doubt calls the proxy |
//! | `passing`, `paid_urls` | forward a payment that cannot be protected, and say whether its receipt is its own |
//! | `cors` | puts the app's CORS headers on a replay or a refusal |
//! | `calls` | the inner listener, and the match of a call to its request |
//! | `gateway`, `probes` | those calls on the buyers' listener; health, readiness and metrics |
//! | `check` | proves a set-up from outside |
//! | `app` | HTTP to the app |
//! | `facilitator` | HTTP to the real facilitators, and the choice among them |

mod app;
mod calls;
pub mod check;
mod cors;
mod error;
mod exchange;
mod facilitator;
mod front;
mod gateway;
mod lock;
mod mcp;
mod outbound;
mod paid_urls;
mod passing;
mod paths;
mod paywall;
mod probes;
mod proxy;
mod recent;
mod running;
mod server;
mod spoil;
mod throwaway;
mod trial;
mod webhook;

pub use self::{
    error::SetupError,
    facilitator::Facilitator,
    paths::Paths,
    proxy::{Limits, Proxy},
    running::Running,
    webhook::Webhook,
};
