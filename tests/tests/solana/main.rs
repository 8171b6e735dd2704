//! Solana, with the official client and facilitator on LiteSVM. Payments are counted in the token accounts.

mod binding;
mod nodes;
mod outcomes;
mod recovery;
mod support;
