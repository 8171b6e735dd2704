//! What every way in shares: the lease, the binding, the facilitator's calls and recovery.

mod advice;
mod bind;
mod bodies;
mod books;
mod calls;
mod context;
mod desks;
mod event;
mod facilitator;
mod fulfil;
mod lease;
mod ledger;
mod limits;
mod lines;
mod networks;
mod problem;
mod proof;
mod recover;
mod refusal;
mod resolver;
mod retention;
mod shown;
mod streams;
mod waiters;

pub(crate) use self::{
    advice::SafeRetry,
    bind::{SoleBindings, bound_to, check_unspent},
    bodies::Upload,
    calls::{GuardCore, Verification},
    context::{Context, Settings},
    desks::Lines,
    lease::{Claim, Interrupted, Kept, Lease, Recorded, WriteError},
    limits::Limits,
    lines::Seat,
    problem::Problem,
    proof::Proof,
    recover::{Recovered, ask_resolver, record_proof, recover},
    shown::Shown,
    streams::{Joinable, LiveResponse, Streams},
    waiters::{News, Seen, Waiters, Watch},
};
pub use self::{
    calls::GuardError,
    event::Event,
    facilitator::Facilitator,
    networks::ByNetwork,
    refusal::Refusal,
    resolver::{ByHand, Resolution, Resolver},
};
