//! The seller's books: one [`Sale`] for each settlement.
//!
//! A [store](crate::store) holds opaque records for a week. A [`Ledger`] holds sales for good, and can be
//! searched. Give one to [`IdempotencyBuilder::ledger`](crate::IdempotencyBuilder::ledger), and read it
//! through the [operator](crate::operator::Operator::sales). `x402-idempotency-sql` has one on SQLite and
//! PostgreSQL.

pub use crate::{
    books::{
        Amount, Backlog, ChainReader, Credit, Day, Filter, Ledger, Marks, Paid, Subtotal, Token, Tokens,
        is_usdc, search_form,
    },
    purchase::Sale,
};
