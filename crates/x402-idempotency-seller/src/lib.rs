#![doc = include_str!("../README.md")]

mod builder;
mod error;
#[cfg(feature = "postgres")]
mod late_ledger;
mod open;
#[cfg(feature = "reader")]
mod reader;
mod seller;

pub use x402_idempotency::*;

#[cfg(feature = "reader")]
pub use self::reader::NodeReader;
// For the command, which checks its flags before it opens anything, and stops on the same signals.
pub use self::{builder::SellerBuilder, error::OpenError, seller::Seller};
#[doc(hidden)]
pub use self::{open::is_sql, seller::stop_signal};
