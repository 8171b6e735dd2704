//! Puts tasks that woke together into one order.
//!
//! Tokio wakes the receivers of a `watch` channel in an order that no seed controls, and the layer's
//! waiters share one. So each task passes through here before it draws on the dice or is observed.

use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio::{
    sync::{Notify, oneshot},
    task,
};

#[derive(Default)]
pub(crate) struct Turnstile {
    queue: Mutex<Vec<(task::Id, oneshot::Sender<()>)>>,
    arrival: Notify,
}

impl Turnstile {
    pub(crate) async fn pass(&self) {
        let (admit, admitted) = oneshot::channel();
        self.queue().push((task::id(), admit));
        self.arrival.notify_one();
        _ = admitted.await;
    }

    /// Admits tasks in the order in which they were spawned, each time that nothing else can run.
    pub(crate) async fn operate(&self) {
        loop {
            self.arrival.notified().await;
            task::yield_now().await;
            let mut queue = self.queue();
            queue.sort_by_key(|(task, _)| *task);
            for (_, admit) in queue.drain(..) {
                _ = admit.send(());
            }
        }
    }

    fn queue(&self) -> MutexGuard<'_, Vec<(task::Id, oneshot::Sender<()>)>> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
