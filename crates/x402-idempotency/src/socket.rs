//! Keeps a server's send queue short, so that a response counts as delivered only once it has left.
//!
//! The layer sees only what a server takes from a body, and a server and its socket can hold megabytes between
//! them. `Seller::serve` and the proxy use this module. In a server of your own that is built on hyper, wrap each
//! connection in a [`PacedStream`], and give each of its responses to [`Pace::apply`].

use std::{
    io,
    pin::Pin,
    sync::{Arc, Mutex, MutexGuard},
    task::{Context, Poll, ready},
    time::Duration,
};

use axum::{body::Body, response::Response};
use bytes::Bytes;
use http_body::{Frame, SizeHint};
use socket2::SockRef;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    sync::oneshot,
    time::{Instant, Sleep, sleep},
};

use crate::base::{data_len, lock};

/// How much a server may hold of a response, and its socket of unsent bytes, before it is given more.
const SLACK_BYTES: usize = 4 * 1024;

/// How long a closing connection waits for more of an upload that was refused, and for all of it.
const LONGEST_SILENCE: Duration = Duration::from_secs(1);
const LONGEST_LINGER: Duration = Duration::from_secs(30);

/// A connection that says when it has sent what it was given. Before it closes, it discards what its peer is still
/// sending, so that a client which reads only after its upload sees the refusal and not a reset.
#[derive(Debug)]
pub struct PacedStream {
    stream: TcpStream,
    pace: Pace,
    /// Once it is closing: the end of the peer's present silence, and the end of all waiting.
    lingering: Option<(Pin<Box<Sleep>>, Instant)>,
}

/// Holds the bodies of one connection's responses back until that has caught up.
#[derive(Clone, Debug, Default)]
pub struct Pace(Arc<Mutex<Vec<oneshot::Sender<()>>>>);

impl PacedStream {
    /// On Linux it limits the socket's unsent bytes, which costs no speed. Elsewhere it makes its buffer 64 KiB.
    pub fn new(stream: TcpStream) -> Self {
        // These fail only on a connection that has ended.
        _ = stream.set_nodelay(true);
        cfg_select! {
            target_os = "linux" => { _ = SockRef::from(&stream).set_tcp_notsent_lowat(2 * SLACK_BYTES as u32); }
            _ => { _ = SockRef::from(&stream).set_send_buffer_size(64 * 1024); }
        }
        Self { stream, pace: Pace::default(), lingering: None }
    }

    /// For this connection's responses.
    pub fn pace(&self) -> Pace {
        self.pace.clone()
    }

    /// A write can pass the limit on unsent bytes by a whole segment, so only the system knows when there is room.
    #[cfg(target_os = "linux")]
    fn poll_sent(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        use rustix::event::{PollFd, PollFlags, Timespec, poll};

        let has_room = || {
            let mut asked = [PollFd::new(&self.stream, PollFlags::OUT)];
            rustix::io::retry_on_intr(|| poll(&mut asked, Some(&Timespec::default())))?;
            match asked[0].revents() {
                PollFlags::OUT => Ok(()),
                events if events.is_empty() => Err(io::ErrorKind::WouldBlock.into()),
                _ => Err(io::ErrorKind::BrokenPipe.into()),
            }
        };
        loop {
            ready!(self.stream.poll_write_ready(cx))?;
            match self.stream.try_io(tokio::io::Interest::WRITABLE, has_room) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                answer => return Poll::Ready(answer),
            }
        }
    }

    #[cfg(not(target_os = "linux"))]
    fn poll_sent(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream.poll_write_ready(cx)
    }
}

impl Pace {
    /// The same response, whose body gives more only once the connection has sent what came before.
    /// Apply it last, outside any layer that compresses or buffers.
    pub fn apply(&self, response: Response) -> Response {
        response.map(|source| Body::new(Paced { source, pace: self.clone(), unsent: 0, sent: None }))
    }

    fn waiting(&self) -> MutexGuard<'_, Vec<oneshot::Sender<()>>> {
        lock(&self.0)
    }
}

struct Paced {
    source: Body,
    pace: Pace,
    /// What the server has taken since it last caught up.
    unsent: usize,
    sent: Option<oneshot::Receiver<()>>,
}

impl http_body::Body for Paced {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        if let Some(sent) = &mut self.sent {
            _ = ready!(Pin::new(sent).poll(cx));
            (self.sent, self.unsent) = (None, 0);
        }
        let frame = ready!(Pin::new(&mut self.source).poll_frame(cx));
        self.unsent += frame.iter().flatten().map(data_len).sum::<usize>();
        if self.unsent > SLACK_BYTES && !self.source.is_end_stream() {
            // Before the server has the frame, so that the flush which follows it cannot be missed.
            let (sender, sent) = oneshot::channel();
            self.pace.waiting().push(sender);
            self.sent = Some(sent);
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.source.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.source.size_hint()
    }
}

impl AsyncRead for PacedStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl AsyncWrite for PacedStream {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, data)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, data)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    /// A server flushes once it has written all that it holds.
    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.pace.waiting().is_empty() {
            ready!(self.poll_sent(cx))?;
            self.pace.waiting().clear();
        }
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Self { stream, lingering, .. } = &mut *self;
        if lingering.is_none() {
            ready!(Pin::new(&mut *stream).poll_shutdown(cx))?;
        }
        let (silence, end) = lingering
            .get_or_insert_with(|| (Box::pin(sleep(LONGEST_SILENCE)), Instant::now() + LONGEST_LINGER));
        let mut discarded = [0; 16 * 1024];
        while Instant::now() < *end {
            let mut buffer = ReadBuf::new(&mut discarded);
            match Pin::new(&mut *stream).poll_read(cx, &mut buffer) {
                Poll::Ready(Ok(())) if !buffer.filled().is_empty() => {
                    silence.as_mut().reset(Instant::now() + LONGEST_SILENCE)
                }
                Poll::Ready(_) => break,
                Poll::Pending => return silence.as_mut().poll(cx).map(Ok),
            }
        }
        Poll::Ready(Ok(()))
    }
}
