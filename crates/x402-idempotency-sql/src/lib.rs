#![doc = include_str!("../README.md")]
// With neither database, nothing can be opened.
#![cfg_attr(not(any(feature = "postgres", feature = "sqlite")), allow(unused))]

mod builder;
mod database;
mod error;
mod grouped;
mod ledger;
mod open;
#[cfg(feature = "postgres")]
mod postgres;
mod queries;
mod row;
mod schema;
#[cfg(feature = "sqlite")]
mod sqlite;
mod statement;
mod store;
mod warning;

/// The driver, for opening a pool of your own.
pub use sqlx;

pub use self::{
    builder::SqlStoreBuilder, error::ConnectError, ledger::SqlLedger, store::SqlStore, warning::Warning,
};
