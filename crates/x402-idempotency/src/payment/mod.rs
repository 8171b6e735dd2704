//! A payment and the name of its purchase, in no wire format.

mod identifier;
mod model;
mod name;
mod randomness;

pub use self::model::InvalidPayment;
pub(crate) use self::{
    identifier::{Identifier, InvalidIdentifier},
    model::{Payment, Protocol, Spend, Term, lower_hex},
    name::Name,
    randomness::looks_random,
};
