//! JSON-RPC over HTTP: what a call is, and how to read and readdress its reply.

mod call;
mod readdress;
mod scan;
mod watch;

pub(crate) use self::{
    call::{Call, Envelope},
    readdress::readdress,
    scan::is_encoded,
    watch::{SESSION, restore_status, show_failure, watch},
};
