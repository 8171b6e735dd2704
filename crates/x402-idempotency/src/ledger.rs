//! The seller's books: one [`Sale`] for each settlement.
//!
//! A [store](crate::store) holds opaque records for a week. A [`Ledger`] holds sales for good, and can be
//! searched. Give one to [`IdempotencyBuilder::ledger`](crate::IdempotencyBuilder::ledger), and read it
//! through the [operator](crate::operator::Operator::sales). `x402-idempotency-sql` has one on SQLite and
//! PostgreSQL.

pub use crate::{
    books::{Backlog, Filter, Ledger, is_usdc, search_form},
    purchase::Sale,
};
