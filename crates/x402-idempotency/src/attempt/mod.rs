//! What the owner of a purchase does.

mod deliver;
mod endpoint;
mod free_run;
mod guarded;
mod owner;
mod paywall;
mod plain;
mod replay;
mod stream;
mod track;

pub use self::paywall::{AppFirst, NotReached};
pub(crate) use self::{
    deliver::see_out,
    endpoint::{Endpoint, Mode, Protection},
    free_run::{ask_for_the_whole, free_run, run_for_stranger},
    guarded::{Checkout, GuardSession, Reaching, Verified, Verifying, guarded, pass_unidentified},
    owner::Attempt,
    paywall::Paywall,
    plain::{plain, report_unguarded, unguarded},
    replay::{join, replay},
    track::track,
};
