//! What the owner of a purchase does.

mod free_run;
mod guarded;
mod passed;
mod phase;
mod plain;
mod session;

pub(crate) use self::{
    free_run::{ask_for_the_whole, free_run, run_for_stranger},
    guarded::{PaywallRun, Reaching, Verifying, guarded, pass_unidentified},
    passed::{pass_unprotected, passes},
    plain::{plain, report_unguarded, unguarded},
    session::{GuardSession, Staged, Verified},
};
