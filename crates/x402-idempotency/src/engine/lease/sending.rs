//! An owner's watch over a response that is on its way.

use std::{future::pending, sync::atomic::Ordering::Relaxed, time::Duration};

use tokio::{
    sync::watch,
    task::coop::unconstrained,
    time::{Instant, sleep, sleep_until},
};

use super::{held::WriteError, owner::Lease};
use crate::{
    engine::context::Shown,
    purchase::{Record, Showing},
    store::Fetch,
};

impl Lease {
    /// Waits until a connection has taken the whole response or all have gone, and writes that. `took_all` says
    /// whether one had every byte of a stream, whatever it saw of the end.
    ///
    /// Past the deadline a connection that stands still is cut off, because the purchase then goes to the next request.
    pub(crate) async fn watch_delivery(
        &self,
        mut shown: watch::Receiver<Shown>,
        offers_rerun: bool,
        took_all: impl Fn() -> bool,
    ) {
        let held = self.held.lock().await;
        let (has_lease, is_announced) = (held.record.has_lease(), held.record.is_being_sent(Duration::ZERO));
        drop(held);
        let (stalling, stopping) = (self.stall(shown.clone()), self.context.background.stopping.cancelled());
        let renewing = async {
            match (has_lease, is_announced) {
                (true, _) => self.keep_renewing().await,
                (false, true) => self.keep_announcing().await,
                (false, false) => pending().await,
            }
        };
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

    /// Several requests can be sending one stored response. Each sees to it that the record says so, whichever leaves first.
    async fn keep_announcing(&self) {
        let (context, period) = (&self.context, self.context.settings.lease);
        loop {
            sleep(period / 8).await;
            let Ok(Some(entry)) = context.store.get(&self.key, Fetch::Record).await else { continue };
            let Ok(mut theirs) = Record::decode(entry.record()) else { continue };
            if !theirs.is_being_sent(entry.age() + period * 2 / 3)
                && matches!(self.renew().await, Err(WriteError::Lost))
                && self.with_record(|ours| theirs.go_on_sending(ours, entry.age())).await
            {
                _ = Self::untaken(context, self.key, entry.version(), theirs, period).renew().await;
            }
        }
    }

    async fn stall(&self, shown: watch::Receiver<Shown>) {
        // A response that is ready only at the deadline must still get its turn.
        let patience = self.context.settings.lease * 2;
        let mut until = self.deadline.max(Instant::now() + patience);
        while until > Instant::now() {
            sleep_until(until).await;
            let moved_at =
                shown.borrow().moved_at.filter(|_| !self.context.background.stopping.is_cancelled());
            until = moved_at.map_or(until, |at| at + patience);
        }
    }
}
