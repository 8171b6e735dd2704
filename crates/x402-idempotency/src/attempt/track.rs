//! Sees how much of a paid response a connection takes.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use axum::{body::Body, response::Response};
use bytes::Bytes;
use http_body::{Frame, SizeHint};
use tokio::sync::watch;

use crate::{
    base::{MAX_FRAME_BYTES, Signals, body},
    record::{Showing, is_delivery},
};

/// Calls `report` as more is shown, and drops it when no more can be. `buyer` is of the request that gets
/// the response. A response whose handler may yet fail has that handler's signals among its extensions.
pub(crate) fn track(
    response: Response,
    buyer: &Signals,
    report: impl FnMut(Showing) + Send + 'static,
) -> Response {
    let (head, source) = response.into_parts();
    let tracked = Tracked {
        remaining: body::announced_length(&head.headers, &source),
        has_exact_size: http_body::Body::size_hint(&source).exact().is_some(),
        source,
        unsent: Bytes::new(),
        has_begun: false,
        is_delivery: is_delivery(head.status),
        buyer: buyer.clone(),
        producer: head.extensions.get().cloned(),
        report: Some(Box::new(report)),
    };
    Response::from_parts(head, Body::new(tracked))
}

/// A report that raises `showing` to the most that any reader has been shown.
pub(super) fn raising(showing: watch::Sender<Showing>) -> impl FnMut(Showing) + Send + 'static {
    move |shown| _ = showing.send_if_modified(|most| std::mem::replace(most, shown.max(*most)) < shown)
}

struct Tracked {
    source: Body,
    /// The rest of a long frame.
    unsent: Bytes,
    remaining: Option<u64>,
    has_exact_size: bool,
    has_begun: bool,
    is_delivery: bool,
    buyer: Signals,
    producer: Option<Signals>,
    report: Option<Box<dyn FnMut(Showing) + Send>>,
}

impl Tracked {
    fn has_failed(&self) -> bool {
        self.producer.as_ref().is_some_and(Signals::has_failed)
    }

    /// A response that has failed by its first byte has no goods in it.
    fn begin(&mut self) {
        if !std::mem::replace(&mut self.has_begun, true) && self.has_failed() {
            self.report = None;
        }
    }

    fn end(&mut self) {
        self.begin();
        if let Some(mut report) = self.report.take()
            && !self.buyer.has_hung_up()
        {
            let is_goods = self.is_delivery && !self.has_failed();
            report(if is_goods { Showing::Whole } else { Showing::Part });
        }
    }
}

impl http_body::Body for Tracked {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        if self.unsent.is_empty() {
            match ready!(Pin::new(&mut self.source).poll_frame(cx)).map(|frame| frame.map(Frame::into_data)) {
                Some(Ok(Ok(data))) => self.unsent = data,
                Some(Err(error)) => {
                    self.report = None;
                    return Poll::Ready(Some(Err(error)));
                }
                last => {
                    self.end();
                    return Poll::Ready(last.and_then(|trailers| trailers.ok()?.err()).map(Ok));
                }
            }
        }
        self.begin();
        let length = self.unsent.len().min(MAX_FRAME_BYTES);
        self.remaining = self.remaining.map(|remaining| remaining.saturating_sub(length as u64));
        // A server asks no further once a body has the length that it announced.
        if self.remaining == Some(0) {
            self.end();
        } else if let Some(report) = self.report.as_mut().filter(|_| length > 0) {
            report(Showing::Part);
        }
        Poll::Ready(Some(Ok(Frame::data(self.unsent.split_to(length)))))
    }

    fn is_end_stream(&self) -> bool {
        self.unsent.is_empty() && self.source.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.remaining.filter(|_| self.has_exact_size).map_or_else(SizeHint::default, SizeHint::with_exact)
    }
}

impl Drop for Tracked {
    fn drop(&mut self) {
        // A server never asks for an empty body.
        if self.remaining == Some(0) {
            self.end();
        }
    }
}
