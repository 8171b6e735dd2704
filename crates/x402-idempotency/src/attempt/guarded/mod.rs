//! A first attempt on a guarded route.

mod phase;
mod run;
mod session;

pub(crate) use self::{
    run::{Checkout, Reaching, Verifying, guarded, pass_unidentified},
    session::{GuardSession, Verified},
};
