//! Answers with a response that was made for an earlier request.

use axum::{body::Body, response::Response};
use bytes::Buf;
use futures_util::{StreamExt, stream};
use http::{
    HeaderMap,
    header::{AGE, CONTENT_LENGTH},
};
use http_body::Frame;
use http_body_util::{BodyExt, BodyStream, StreamBody};

use super::{events::EventSearch, track::track};
use crate::{
    base::{Signals, body},
    engine::context::{Context, LiveResponse, Shown},
    purchase::{Problem, Record, SavedResponse, Showing},
};

/// `None` if the body was in the body store, and is gone.
pub(crate) async fn replay(
    context: &Context,
    mut saved: SavedResponse,
    record: &Record,
    request: &HeaderMap,
) -> Result<Option<Response>, Problem> {
    add_age(context, &mut saved, record);
    // The events that a buyer has cannot be of a free run that nobody has seen.
    let mut search = EventSearch::new(request, &saved.headers).filter(|_| !record.is_unseen_free_run());
    let Some(object) = saved.object.take() else {
        if let Some(search) = &mut search {
            search.feed(&saved.body.data);
        }
        return Ok(Some(as_replay(saved.into(), record, search)));
    };
    if let Some(search) = &mut search
        && let Some(body) = context.open_body(&object).await?
    {
        let mut chunks = body.into_data_stream();
        while chunks.next().await.is_some_and(|chunk| chunk.is_ok_and(|chunk| search.feed(&chunk))) {}
    }
    let Some(body) = context.open_body(&object).await? else { return Ok(None) };
    let body = match saved.body.trailers.take() {
        Some(trailers) => {
            let trailers = stream::iter([Ok(Frame::trailers(*trailers))]);
            Body::new(StreamBody::new(BodyStream::new(body).chain(trailers)))
        }
        None => {
            saved.headers.insert(CONTENT_LENGTH, object.length.into());
            body
        }
    };
    Ok(Some(as_replay(Response::from(saved).map(|_| body), record, search)))
}

/// What has been produced so far, and then the rest as it comes.
pub(crate) fn join(
    context: &Context,
    live: &LiveResponse,
    request: &HeaderMap,
    buyer: &Signals,
) -> Result<Response, Problem> {
    let mut saved = SavedResponse::decode(&live.head)?;
    add_age(context, &mut saved, &live.record);
    let mut response = Response::from(saved).map(|_| live.spool.reader());
    let is_unseen = live.record.is_unseen_free_run() && live.shown.borrow().most == Showing::Nothing;
    let mut search = EventSearch::new(request, response.headers()).filter(|_| !is_unseen);
    if let Some(search) = &mut search {
        live.spool.with_data(|data| search.feed(data));
    }
    response.extensions_mut().insert(live.producer.clone());
    Ok(track(as_replay(response, &live.record, search), buyer, Shown::reporter(live.shown.clone())))
}

fn add_age(context: &Context, saved: &mut SavedResponse, record: &Record) {
    let age = saved.age(record.began(), context.now());
    saved.headers.insert(AGE, age.as_secs().into());
}

fn as_replay(mut response: Response, record: &Record, search: Option<EventSearch<'_>>) -> Response {
    if let Some(receipt) = record.receipt() {
        receipt.add_to(response.headers_mut());
    }
    match search.map(|search| search.offset()) {
        Some(offset @ 1..) => without_first(response, offset),
        _ => response,
    }
}

fn without_first(mut response: Response, mut bytes: u64) -> Response {
    if let Some(length) = body::announced_length(response.headers(), response.body()) {
        response.headers_mut().insert(CONTENT_LENGTH, length.saturating_sub(bytes).into());
    }
    response.map(|body| {
        let rest = body.map_frame(move |mut frame| {
            if let Some(data) = frame.data_mut() {
                let skipped = bytes.min(data.len() as u64);
                data.advance(skipped as usize);
                bytes -= skipped;
            }
            frame
        });
        Body::new(StreamBody::new(BodyStream::new(rest)))
    })
}
