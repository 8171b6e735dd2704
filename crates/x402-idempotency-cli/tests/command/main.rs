//! The command, as a real process, on purchases that a real paywall left unresolved.

mod books;
mod checking;
mod looking;
mod manual;
mod on_chain;
mod reconciling;
mod releasing;
mod searching;
mod settling;
mod solana;
mod support;
