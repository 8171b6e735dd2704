//! What the requests of one process share.

mod bodies;
mod constants;
mod event;
mod limits;
mod line_requests;
mod retention;
mod shared;
mod shown;
mod streams;
mod waiters;

pub(crate) use self::{
    bodies::BodyUpload,
    limits::Limits,
    line_requests::Lines,
    shared::{Context, Settings},
    shown::Shown,
    streams::{Joinable, LiveResponse, Streams},
    waiters::{News, Seen, Waiters, Watch},
};
pub use self::{constants::Constants, event::Event};
