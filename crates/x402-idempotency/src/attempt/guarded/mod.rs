//! A first attempt on a guarded route.

mod run;
mod session;
mod unidentified;

pub(crate) use self::{
    run::guarded,
    session::{Current, GuardSession},
    unidentified::pass_unidentified,
};
