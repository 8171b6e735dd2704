//! Keeps a hang-up from cancelling an attempt.

use std::{
    pin::Pin,
    sync::Arc,
    task::{self, Poll},
};

use futures_util::future::BoxFuture;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::{
    base::Signals,
    engine::{Answer, Context},
};

/// The work of a paid request. If it is dropped while it owns a purchase, it goes on as a task of its own.
pub(super) struct Detachable {
    /// Shutdown waits for as long as the token exists.
    work: Option<(BoxFuture<'static, Answer>, TaskTrackerToken)>,
    signals: Signals,
    context: Arc<Context>,
}

impl Detachable {
    pub(super) fn new(context: Arc<Context>, signals: Signals, work: BoxFuture<'static, Answer>) -> Self {
        Self { work: Some((work, context.background.tasks.token())), signals, context }
    }
}

impl Future for Detachable {
    type Output = Answer;

    fn poll(mut self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Answer> {
        // Taken out, so that work that panics is not spawned again on the way down.
        let Some(mut work) = self.work.take() else { return Poll::Pending };
        let polled = work.0.as_mut().poll(cx);
        self.work = polled.is_pending().then_some(work);
        polled
    }
}

impl Drop for Detachable {
    fn drop(&mut self) {
        let Some((work, token)) = self.work.take() else { return };
        self.signals.hang_up();
        if self.signals.must_finish()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let counted = self.context.limits.count_abandoned(&self.signals);
            runtime.spawn(async move { drop((work.await, counted, token)) });
        }
    }
}
