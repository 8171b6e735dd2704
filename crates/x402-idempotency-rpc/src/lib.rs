#![doc = include_str!("../README.md")]

mod endpoint;
mod error;
mod family;
mod pace;
mod race;
pub mod reading;
mod searches;
mod transport;

pub use self::{
    endpoint::{Client, Endpoint},
    error::{Error, InvalidUrl},
    family::Family,
    race::{HeadStart, first_proof},
    searches::Searches,
};
