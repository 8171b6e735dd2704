//! Finds out what became of a payment whose settle answer was lost.

mod proof;
mod recover;

pub(crate) use self::{
    proof::Proof,
    recover::{Recovered, ask_resolver, record_proof, recover},
};
