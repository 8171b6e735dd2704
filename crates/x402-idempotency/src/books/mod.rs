//! The seller's books: the ledger's contract, booking and fulfilment.

mod booking;
mod filter;
mod fulfil;
mod ledger;
mod tokens;

pub(crate) use self::booking::{Books, Fulfil, Hook};
pub use self::{
    filter::{Filter, search_form},
    ledger::{Backlog, Ledger},
    tokens::is_usdc,
};
