#![doc = include_str!("../README.md")]

mod builder;
mod database;
mod error;
mod postgres;
mod queries;
mod row;
mod schema;
mod sqlite;
mod store;
mod warning;

/// The driver, for [`SqlStoreBuilder::connect_postgres`] and [`SqlStoreBuilder::connect_sqlite`].
pub use sqlx;

pub use self::{builder::SqlStoreBuilder, error::ConnectError, store::SqlStore, warning::Warning};
