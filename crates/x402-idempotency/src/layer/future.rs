use std::{
    convert::Infallible,
    fmt,
    marker::PhantomData,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{self, Poll},
};

use axum::response::Response;
use futures_util::future::BoxFuture;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::engine::Context;

/// The future of an [`IdempotencyService`](crate::IdempotencyService).
///
/// If it is dropped while it owns a purchase, the attempt goes on as a task of its own.
pub struct ResponseFuture<F> {
    work: Option<BoxFuture<'static, Response>>,
    /// `None` for a request with no payment.
    must_finish: Option<MustFinish>,
    paywall: PhantomData<fn() -> F>,
}

impl<F> ResponseFuture<F> {
    pub(super) fn new(
        work: impl Future<Output = Response> + Send + 'static,
        must_finish: Option<MustFinish>,
    ) -> Self {
        Self { work: Some(Box::pin(work)), must_finish, paywall: PhantomData }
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
            Poll::Ready(_) => self.must_finish = None,
        }
        polled.map(Ok)
    }
}

impl<F> Drop for ResponseFuture<F> {
    fn drop(&mut self) {
        if let (Some(work), Some(must_finish)) = (self.work.take(), &self.must_finish)
            && must_finish.0.is_set.load(Relaxed)
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let counted = must_finish.0.context.limits.count_abandoned();
            runtime.spawn(async move { drop((work.await, counted)) });
        }
    }
}

impl<F> fmt::Debug for ResponseFuture<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}

/// Says whether a request must run to its end even if nobody waits for the answer. Shutdown waits
/// for as long as one exists.
#[derive(Clone)]
pub(super) struct MustFinish(Arc<Flag>);

struct Flag {
    is_set: AtomicBool,
    context: Arc<Context>,
    _task: TaskTrackerToken,
}

impl MustFinish {
    pub(super) fn new(context: &Arc<Context>) -> Self {
        Self(Arc::new(Flag {
            is_set: AtomicBool::new(false),
            context: context.clone(),
            _task: context.tasks.token(),
        }))
    }

    pub(super) fn set(&self, must_finish: bool) {
        self.0.is_set.store(must_finish, Relaxed);
    }
}
