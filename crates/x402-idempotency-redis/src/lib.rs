#![doc = include_str!("../README.md")]

mod acknowledge;
mod builder;
mod check;
mod connection;
mod error;
mod layout;
mod link;
mod probe;
mod script;
mod store;
mod url;

/// The driver, for [`RedisStoreBuilder::connect_with`].
pub use redis;

pub use self::{builder::RedisStoreBuilder, check::Warning, error::ConnectError, store::RedisStore};
