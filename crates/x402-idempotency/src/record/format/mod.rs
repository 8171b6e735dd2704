//! The stored bytes.

pub(super) mod frame;

pub(crate) use self::frame::{Unreadable, is_journal};
