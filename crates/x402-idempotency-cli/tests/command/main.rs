//! The command, as a real process, on purchases that a real paywall left unresolved.

mod books;
mod browser;
mod checking;
mod dashboard;
mod looking;
mod manual;
mod on_chain;
mod reconciling;
mod refunds;
mod releasing;
mod scale;
mod searching;
mod settling;
mod solana;
mod status;
mod support;
