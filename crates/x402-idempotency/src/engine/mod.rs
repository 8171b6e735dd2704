//! What every way in shares. A paid request goes through these in turn:
//!
//! 1. [`identify`] finds the purchase that its [`Name`](crate::payment::Name) stands for.
//! 2. [`claim`] claims that purchase, or does what [`Record::step`](crate::purchase::Record::step) says about its record.
//! 3. [`attempt`] runs the [`Paywall`], to sell or for free.
//! 4. [`deliver`] stores the response, sends it, and sees how much of it arrives.

mod attempt;
mod binding;
mod claim;
mod context;
mod deliver;
mod endpoint;
mod facilitator;
mod guard;
mod handle;
mod identify;
mod incoming;
mod lease;
mod line;
mod networks;
mod owner;
mod paywall;
mod recovery;
mod resolver;
mod route;

pub(crate) use self::{
    attempt::{GuardSession, Staged, pass_unidentified, pass_unprotected, passes},
    context::{Context, Limits, Lines, Settings, Streams, Waiters},
    endpoint::Endpoint,
    guard::GuardCore,
    identify::{refuse_named, serve_named},
    incoming::{BodyData, Incoming, RequestBody},
    lease::{Lease, WriteError},
    paywall::{Answer, FailedCall},
    recovery::{Proof, ask_resolver, record_proof},
    route::{Policy, RouteSettings, Unidentified},
};
pub use self::{
    context::{Constants, Event},
    facilitator::Facilitator,
    guard::GuardError,
    handle::Purchase,
    networks::ByNetwork,
    paywall::{FreeRun, MayLackReceipt, OtherReceipt, Outcome, Paywall, Served, Source},
    resolver::{ByHand, Resolution, Resolver},
};
