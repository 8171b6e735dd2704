use std::{
    convert::Infallible,
    fmt,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
};

use axum::response::Response;
use futures_util::future::BoxFuture;
use pin_project_lite::pin_project;
use tokio_util::task::{TaskTracker, task_tracker::TaskTrackerToken};

use crate::wire::challenge;

pin_project! {
    /// The future of an [`IdempotencyService`](crate::IdempotencyService).
    ///
    /// If it is dropped while it owns a purchase, the attempt goes on as a task of its own.
    pub struct ResponseFuture<F> {
        #[pin]
        stage: Stage<F>,
    }
}

pin_project! {
    #[project = StageProjection]
    enum Stage<F> {
        // Not boxed, so that requests with no payment cost next to nothing.
        Passing { #[pin] paywall: F, required: bool },
        Declaring { work: BoxFuture<'static, Response> },
        Serving { work: Detachable },
    }
}

impl<F> ResponseFuture<F> {
    pub(super) fn passing(paywall: F, required: bool) -> Self {
        Self { stage: Stage::Passing { paywall, required } }
    }

    pub(super) fn serving(work: Detachable) -> Self {
        Self { stage: Stage::Serving { work } }
    }
}

impl<F: Future<Output = Result<Response, Infallible>>> Future for ResponseFuture<F> {
    type Output = Result<Response, Infallible>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut stage = self.project().stage;
        loop {
            match stage.as_mut().project() {
                StageProjection::Serving { work } => return work.poll(cx).map(Ok),
                StageProjection::Declaring { work } => return work.as_mut().poll(cx).map(Ok),
                StageProjection::Passing { paywall, required } => {
                    let Ok(response) = ready!(paywall.poll(cx));
                    if !challenge::has_header(response.status(), response.headers()) {
                        return Poll::Ready(Ok(response));
                    }
                    let work = Box::pin(challenge::declare(response, *required));
                    stage.set(Stage::Declaring { work });
                }
            }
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
pub(super) struct MustFinish(Arc<(AtomicBool, TaskTrackerToken)>);

impl MustFinish {
    pub(super) fn new(tasks: &TaskTracker) -> Self {
        Self(Arc::new((AtomicBool::new(false), tasks.token())))
    }

    pub(super) fn set(&self, committed: bool) {
        self.0.0.store(committed, Relaxed);
    }
}

/// Work that runs on its caller's task, and moves to a task of its own if it is dropped while
/// committed. That costs nothing until a buyer hangs up.
pub(super) struct Detachable(Option<(BoxFuture<'static, Response>, MustFinish)>);

impl Detachable {
    pub(super) fn new(work: BoxFuture<'static, Response>, must_finish: MustFinish) -> Self {
        Self(Some((work, must_finish)))
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Response> {
        // Taken out, so that work that panics is not spawned again on the way down.
        let Some((mut work, must_finish)) = self.0.take() else { return Poll::Pending };
        let polled = work.as_mut().poll(cx);
        if polled.is_pending() {
            self.0 = Some((work, must_finish));
        }
        polled
    }
}

impl Drop for Detachable {
    fn drop(&mut self) {
        if let Some((work, must_finish)) = self.0.take()
            && must_finish.0.0.load(Relaxed)
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(async move { drop(work.await) });
        }
    }
}
