//! Copies a short request as it goes to the app, in case the app has to be asked again.

use std::sync::{Arc, Mutex};

use axum::{
    body::{Body, HttpBody},
    extract::Request,
};
use http::{header::CONTENT_LENGTH, request::Parts};
use http_body_util::BodyExt;

use crate::lock::lock;

const MAX_BYTES: u64 = 64 * 1024;

pub(crate) struct RequestCopy {
    pub(crate) head: Parts,
    /// `None` for a body that is long, or of unknown length.
    length: Option<u64>,
    sent: Arc<Mutex<Vec<u8>>>,
}

impl RequestCopy {
    /// The request is not held up.
    pub(crate) fn of(request: Request) -> (Self, Request) {
        let (head, mut body) = request.into_parts();
        let announced =
            head.headers.get(CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok());
        let length =
            if body.is_end_stream() { Some(0) } else { announced.filter(|length| *length <= MAX_BYTES) };
        let sent = Arc::new(Mutex::new(Vec::new()));
        if let Some(1..) = length {
            let sent = sent.clone();
            body = Body::new(
                body.inspect_frame(move |frame| lock(&sent).extend(frame.data_ref().into_iter().flatten())),
            );
        }
        (Self { head: head.clone(), length, sent }, Request::from_parts(head, body))
    }

    /// `None` unless the app has been sent all of it.
    pub(crate) fn body(&self) -> Option<Body> {
        let sent = lock(&self.sent);
        (self.length == Some(sent.len() as u64)).then(|| sent.clone().into())
    }
}
