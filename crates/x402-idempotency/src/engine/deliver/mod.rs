//! Stores a paid response, sends it, and sees how much of it arrives.

mod events;
mod replay;
mod send;
mod stream;
mod track;

pub(crate) use self::{
    replay::{join, replay},
    send::{made_now, pass_failure, watch_delivery},
    track::track,
};
