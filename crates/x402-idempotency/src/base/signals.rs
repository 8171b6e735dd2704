//! What the server, the layer and the handler tell each other about one request.

use std::{
    future::poll_fn,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::Poll,
};

use futures_util::task::AtomicWaker;

#[derive(Clone, Debug, Default)]
pub(crate) struct Signals(Arc<Flags>);

#[derive(Debug, Default)]
struct Flags {
    must_finish: AtomicBool,
    hung_up: AtomicBool,
    may_have_left: AtomicBool,
    failed: AtomicBool,
    may_give_way: AtomicBool,
    must_give_way: AtomicBool,
    waker: AtomicWaker,
}

impl Signals {
    /// Whether the request must run to its end even if nobody waits for the answer.
    pub(crate) fn must_finish(&self) -> bool {
        self.0.must_finish.load(Relaxed)
    }

    pub(crate) fn set_must_finish(&self, must_finish: bool) {
        self.0.must_finish.store(must_finish, Relaxed);
    }

    /// Whether the server dropped the request before it had a response.
    pub(crate) fn has_hung_up(&self) -> bool {
        self.0.hung_up.load(Relaxed)
    }

    /// Runs `work` until the buyer has hung up while it `may_stop`. Only the request's own future can use this,
    /// because that is polled again just after a hang-up.
    pub(crate) async fn unless_hung_up<T>(
        &self,
        work: impl Future<Output = T>,
        may_stop: impl Fn() -> bool,
    ) -> Option<T> {
        let mut work = pin!(work);
        poll_fn(|cx| {
            self.0.waker.register(cx.waker());
            let must_stop = || self.has_hung_up() && may_stop();
            if must_stop() {
                return Poll::Ready(None);
            }
            match work.as_mut().poll(cx) {
                // It may have only now come to where it can stop.
                Poll::Pending if must_stop() => Poll::Ready(None),
                polled => polled.map(Some),
            }
        })
        .await
    }

    pub(crate) fn hang_up(&self) {
        self.0.hung_up.store(true, Relaxed);
    }

    /// Whether the buyer has hung up, or may have stopped listening to a connection that stays open.
    pub(crate) fn may_have_left(&self) -> bool {
        self.has_hung_up() || self.0.may_have_left.load(Relaxed)
    }

    pub(crate) fn suspect_leaving(&self) {
        self.0.may_have_left.store(true, Relaxed);
    }

    /// Whether it can be stopped with nothing charged, if its buyer has left and another needs its room.
    pub(crate) fn may_give_way(&self) -> bool {
        self.0.may_give_way.load(Relaxed)
    }

    pub(crate) fn set_may_give_way(&self, may_give_way: bool) {
        self.0.may_give_way.store(may_give_way, Relaxed);
    }

    pub(crate) fn must_give_way(&self) -> bool {
        self.0.must_give_way.load(Relaxed)
    }

    pub(crate) fn ask_to_give_way(&self) {
        self.0.must_give_way.store(true, Relaxed);
        self.0.waker.wake();
    }

    /// Whether the handler has said that its response is not the goods.
    pub(crate) fn has_failed(&self) -> bool {
        self.0.failed.load(Relaxed)
    }

    pub(crate) fn fail(&self) {
        self.0.failed.store(true, Relaxed);
    }
}
