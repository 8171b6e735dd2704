//! The seller's books: the ledger's contract, booking and fulfilment.

mod amount;
mod booking;
mod chain;
mod filter;
mod fulfil;
mod ledger;
mod subtotal;
mod tokens;

pub use self::{
    amount::Amount,
    chain::{ChainReader, Credit, Paid},
    filter::{Filter, search_form},
    ledger::{Backlog, Ledger},
    subtotal::{Day, Marks, Subtotal},
    tokens::{Token, Tokens, is_usdc},
};
pub(crate) use self::{
    booking::{Books, Fulfil, Hook},
    filter::is_same,
    ledger::{PAGE_SIZE, for_each_sale, subtotals_by_reading},
};
