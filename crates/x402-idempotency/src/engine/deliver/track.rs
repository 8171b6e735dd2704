//! Sees how much of a paid response a connection takes.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use axum::{body::Body, response::Response};
use bytes::Bytes;
use http_body::{Frame, SizeHint};

use crate::{
    base::{MAX_FRAME_BYTES, Signals, body},
    purchase::{Showing, is_delivery},
};

/// Calls `report` before more is shown, and drops it when no more can be. If that says no, the body breaks off. `buyer` is of the request that gets
/// the response. A response whose handler may yet fail has that handler's signals among its extensions.
pub(crate) fn track(
    response: Response,
    buyer: &Signals,
    report: impl FnMut(Showing) -> bool + Send + 'static,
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
    report: Option<Box<dyn FnMut(Showing) -> bool + Send>>,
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

    /// Returns whether the connection may have the end.
    fn end(&mut self) -> bool {
        self.begin();
        let is_goods = self.is_delivery && !self.has_failed() && !self.buyer.may_have_left();
        let report = self.report.take().filter(|_| !self.buyer.has_hung_up());
        report.is_none_or(|mut report| report(if is_goods { Showing::Whole } else { Showing::Part }))
    }

    fn cut_off(&mut self) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        (self.report, self.unsent, self.source, self.remaining) = (None, Bytes::new(), Body::empty(), None);
        Poll::Ready(Some(Err(axum::Error::new("the response was not read in time"))))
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
                _ if !self.end() => return self.cut_off(),
                last => return Poll::Ready(last.and_then(|trailers| trailers.ok()?.err()).map(Ok)),
            }
        }
        self.begin();
        // With no length, the end is reported only once the server has come back for more.
        let length = self
            .unsent
            .len()
            .min(self.remaining.filter(|left| *left > 0).map_or(MAX_FRAME_BYTES, body::frame_length));
        self.remaining = self.remaining.map(|remaining| remaining.saturating_sub(length as u64));
        // A server asks no further once a body has the length that it announced.
        let may_go_on = match self.remaining {
            Some(0) => self.end(),
            _ => self.report.as_mut().filter(|_| length > 0).is_none_or(|report| report(Showing::Part)),
        };
        if !may_go_on {
            return self.cut_off();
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
