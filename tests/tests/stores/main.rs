//! The stores, on real servers.

mod conformance;
mod support;
