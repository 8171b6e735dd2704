//! Sees whether a connection still moves bytes.

use std::{
    io,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll},
    time::Duration,
};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use x402_idempotency::socket::PacedStream;

use super::limit::Slot;

/// How often in one timeout a connection is looked at.
const CHECKS: u32 = 4;

#[derive(Clone, Default)]
pub(super) struct Activity(Arc<AtomicBool>);

impl Activity {
    /// Ends once no byte has moved either way for `timeout`, or a quarter longer.
    pub(super) async fn idle_for(&self, timeout: Duration) {
        let mut quiet = 0;
        while quiet < CHECKS {
            tokio::time::sleep(timeout / CHECKS).await;
            quiet = if self.0.swap(false, Relaxed) { 0 } else { quiet + 1 };
        }
    }

    fn note<T>(&self, polled: Poll<T>) -> Poll<T> {
        if polled.is_ready() {
            self.0.store(true, Relaxed);
        }
        polled
    }
}

pub(super) struct Watched {
    pub(super) stream: PacedStream,
    pub(super) activity: Activity,
    pub(super) slot: Arc<Slot>,
}

impl Watched {
    fn note_write<T>(&self, polled: Poll<T>) -> Poll<T> {
        self.slot.note_write(polled.is_pending());
        polled
    }
}

impl AsyncRead for Watched {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { stream, activity, .. } = self.get_mut();
        activity.note(Pin::new(stream).poll_read(cx, buffer))
    }
}

impl AsyncWrite for Watched {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<usize>> {
        let this = self.get_mut();
        let polled = Pin::new(&mut this.stream).poll_write(cx, data);
        this.note_write(this.activity.note(polled))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let this = self.get_mut();
        let polled = Pin::new(&mut this.stream).poll_write_vectored(cx, data);
        this.note_write(this.activity.note(polled))
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let polled = Pin::new(&mut self.stream).poll_flush(cx);
        self.note_write(polled)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
