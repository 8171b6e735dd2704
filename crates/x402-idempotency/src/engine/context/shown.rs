//! How far a response has got, as its connections tell its owner.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tokio::{sync::watch, time::Instant};

use crate::purchase::Showing;

/// What the connections that are taking one response have had of it.
#[derive(Default)]
pub(crate) struct Shown {
    /// The most that any has.
    pub(crate) most: Showing,
    pub(crate) moved_at: Option<Instant>,
    /// Set under the channel's lock, so that no connection takes a last byte which the record will not know of.
    pub(crate) is_cut_off: AtomicBool,
}

impl Shown {
    /// Takes a connection's word that it is about to have more, and says whether it may.
    pub(crate) fn reporter(shown: watch::Sender<Self>) -> impl FnMut(Showing) -> bool + Send + 'static {
        move |showing| {
            let mut may_go_on = false;
            shown.send_if_modified(|shown| {
                may_go_on = !shown.is_cut_off.load(Relaxed);
                shown.moved_at = Some(Instant::now());
                let is_more = may_go_on && showing > shown.most;
                if is_more {
                    shown.most = showing;
                }
                is_more
            });
            may_go_on
        }
    }
}
