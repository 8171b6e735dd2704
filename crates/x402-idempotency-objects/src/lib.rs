#![doc = include_str!("../README.md")]

mod open;
mod store;

pub use self::{open::OpenError, store::ObjectBodies};
