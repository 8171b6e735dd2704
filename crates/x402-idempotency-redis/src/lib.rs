#![doc = include_str!("../README.md")]

mod acknowledge;
mod builder;
mod check;
mod connection;
mod error;
mod layout;
mod probe;
mod script;
mod shared;
mod store;
mod url;
mod warning;

/// The driver, for [`RedisStoreBuilder::connect_with`].
pub use redis;

pub use self::{builder::RedisStoreBuilder, error::ConnectError, store::RedisStore, warning::Warning};
