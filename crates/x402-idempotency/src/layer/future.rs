use std::{
    convert::Infallible,
    fmt,
    marker::PhantomData,
    pin::Pin,
    sync::Arc,
    task::{self, Poll},
};

use axum::response::Response;
use futures_util::future::BoxFuture;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::{base::Signals, engine::Context};

/// The future of an [`IdempotencyService`](crate::IdempotencyService).
///
/// If it is dropped while it owns a purchase, the attempt goes on as a task of its own.
pub struct ResponseFuture<F> {
    work: Option<BoxFuture<'static, Response>>,
    /// `None` for a request with no payment.
    paying: Option<Paying>,
    paywall: PhantomData<fn() -> F>,
}

impl<F> ResponseFuture<F> {
    pub(super) fn new(work: BoxFuture<'static, Response>, paying: Option<Paying>) -> Self {
        Self { work: Some(work), paying, paywall: PhantomData }
    }
}

impl<F: Future<Output = Result<Response, Infallible>>> Future for ResponseFuture<F> {
    type Output = Result<Response, Infallible>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Self::Output> {
        // Taken out, so that work that panics is not spawned again on the way down.
        let Some(mut work) = self.work.take() else { return Poll::Pending };
        let polled = work.as_mut().poll(cx);
        match polled {
            Poll::Pending => self.work = Some(work),
            Poll::Ready(_) => self.paying = None,
        }
        polled.map(Ok)
    }
}

impl<F> Drop for ResponseFuture<F> {
    fn drop(&mut self) {
        let (Some(work), Some(paying)) = (self.work.take(), self.paying.take()) else { return };
        paying.signals.hang_up();
        if paying.signals.must_finish()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let counted = paying.context.limits.count_abandoned();
            runtime.spawn(async move { drop((work.await, counted, paying)) });
        }
    }
}

impl<F> fmt::Debug for ResponseFuture<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}

/// A request with a payment. Shutdown waits for as long as one exists.
pub(super) struct Paying {
    signals: Signals,
    context: Arc<Context>,
    _task: TaskTrackerToken,
}

impl Paying {
    pub(super) fn new(context: &Arc<Context>, signals: Signals) -> Self {
        Self { signals, context: context.clone(), _task: context.tasks.token() }
    }
}
