//! An owner's watch over a response that is on its way.

use std::{
    future::pending,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use tokio::{
    sync::watch,
    task::coop::unconstrained,
    time::{Instant, sleep_until},
};

use super::owner::Lease;
use crate::record::Showing;

/// What the connections that are taking one response have had of it.
#[derive(Default)]
pub(crate) struct Shown {
    /// The most that any has.
    pub(crate) most: Showing,
    moved_at: Option<Instant>,
    /// Set under the channel's lock, so that no connection takes a last byte which the record will not know of.
    is_cut_off: AtomicBool,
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

impl Lease {
    /// Waits until a connection has taken the whole response or all have gone, and writes that. `took_all` says
    /// whether one had every byte of a stream, whatever it saw of the end.
    ///
    /// Past the deadline a connection that stands still is cut off, because the purchase then goes to the next request.
    pub(crate) async fn see_out(
        &self,
        mut shown: watch::Receiver<Shown>,
        offers_rerun: bool,
        took_all: impl Fn() -> bool,
    ) {
        let held = self.held.lock().await;
        let (has_lease, is_announced) =
            (held.record.has_lease(), held.record.is_being_sent(Duration::ZERO) && !held.has_joined);
        drop(held);
        let (stalling, stopping) = (self.stall(shown.clone()), self.context.stopping.cancelled());
        let renewing =
            async { if has_lease || is_announced { self.keep_renewing().await } else { pending().await } };
        let is_stalled = tokio::select! {
            biased;
            _ = shown.wait_for(|shown| shown.most == Showing::Whole) => false,
            () = stopping, if !has_lease => false,
            () = stalling => true,
            () = unconstrained(renewing) => false,
        };
        let showing = {
            let shown = shown.borrow();
            shown.is_cut_off.store(is_stalled && shown.most != Showing::Whole, Relaxed);
            shown.most
        };
        self.conclude(if took_all() { Showing::Whole } else { showing }, offers_rerun).await;
    }

    async fn stall(&self, shown: watch::Receiver<Shown>) {
        // A response that is ready only at the deadline must still get its turn.
        let patience = self.context.settings.lease * 2;
        let mut until = self.deadline.max(Instant::now() + patience);
        while until > Instant::now() {
            sleep_until(until).await;
            let moved_at = shown.borrow().moved_at.filter(|_| !self.context.stopping.is_cancelled());
            until = moved_at.map_or(until, |at| at + patience);
        }
    }
}
