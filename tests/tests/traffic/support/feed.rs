//! Bodies whose frames a test sends by hand.

use std::io;

use axum::{
    body::Body,
    response::Response,
    routing::{MethodRouter, any},
};
use bytes::Bytes;
use futures_util::stream;
use http::HeaderMap;
use http_body_util::BodyExt;
use tokio::sync::mpsc;

/// Its body ends when it is dropped.
pub struct Feed(mpsc::UnboundedSender<io::Result<Bytes>>);

impl Feed {
    pub fn new() -> (Self, Body) {
        let (feed, mut chunks) = mpsc::unbounded_channel();
        (Self(feed), Body::from_stream(stream::poll_fn(move |cx| chunks.poll_recv(cx))))
    }

    pub fn send(&self, chunk: impl Into<Bytes>) {
        self.0.send(Ok(chunk.into())).expect("the body is still read");
    }

    pub fn fail(self) {
        self.0.send(Err(io::Error::other("the upstream went away"))).unwrap();
    }

    /// Whether its body has been dropped.
    pub fn is_closed(&self) -> bool {
        self.0.is_closed()
    }
}

/// The feed of each run of a [`fed`] handler.
pub struct Feeds(mpsc::UnboundedReceiver<Feed>);

impl Feeds {
    pub fn next(&mut self) -> Feed {
        self.0.try_recv().expect("the handler has run")
    }
}

/// A handler that streams what its feed is sent. `x-test-length` and `x-test-type` set its length and media type.
pub fn fed() -> (MethodRouter, Feeds) {
    let (runs, feeds) = mpsc::unbounded_channel();
    let handler = any(async move |request: HeaderMap| {
        let (feed, body) = Feed::new();
        runs.send(feed).unwrap();
        let mut response = Response::new(body);
        for (asked, name) in [("x-test-length", "content-length"), ("x-test-type", "content-type")] {
            if let Some(value) = request.get(asked) {
                response.headers_mut().insert(name, value.clone());
            }
        }
        response
    });
    (handler, Feeds(feeds))
}

pub async fn chunk(body: &mut Body) -> Bytes {
    body.frame().await.unwrap().unwrap().into_data().unwrap()
}
