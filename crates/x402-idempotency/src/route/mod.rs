//! The settings of one route.

mod builder;
mod guarded;
mod settings;

pub use self::builder::{Guarded, Plain, Route};
pub(crate) use self::settings::{Policy, RouteSettings};
