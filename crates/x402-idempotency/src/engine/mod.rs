//! What every way in shares: the lease, the binding, the facilitator's calls and recovery.

mod bind;
mod calls;
mod context;
mod event;
mod facilitator;
mod lease;
mod problem;
mod recover;
mod refusal;
mod resolver;
mod waiters;

pub(crate) use self::{
    bind::{Verified, verify_and_bind},
    calls::{GuardCore, refused_settlement, verified_payer},
    context::{Context, Settings},
    lease::{Claim, Interrupted, Lease, Recorded, WriteError},
    problem::{Charged, Details, Problem},
    recover::{Recovered, ask_resolver, record_proof, recover},
    waiters::{Seen, Waiters, Watch},
};
pub use self::{
    calls::GuardError,
    event::Event,
    facilitator::Facilitator,
    refusal::Refusal,
    resolver::{ByHand, Resolution, Resolver},
};
