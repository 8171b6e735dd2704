//! The settings of one route.

mod builder;
mod guarded;

pub use self::builder::{Guarded, Plain, Route};
