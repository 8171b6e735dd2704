//! Owning a record. Every write of an owner goes through here, as a compare-and-swap.
//!
//! A lease only says when others may take over. Safety comes from the swap: an owner that was
//! overtaken finds that it cannot write.

mod ending;
mod held;
mod owner;
mod sending;

pub(crate) use self::{
    ending::{Kept, Recorded},
    held::WriteError,
    owner::{Claim, Interrupted, Lease},
};
