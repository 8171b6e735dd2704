//! What is for sale. Each run makes a body of its own, so the auditor can tell whose a buyer got.

use std::{future::pending, panic::resume_unwind, sync::Arc};

use axum::{
    body::Body,
    extract::Request,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{HeaderValue, StatusCode};

use x402_idempotency::Purchase;

use super::{Process, paywall::Admitted};
use crate::{
    fault::{Fault, Touch},
    history::HandlerRun,
    plan::{LONGEST_DELAY, MAX_RESPONSE_BYTES, PurchasePlan},
    wire,
};

const CHUNKS: usize = 3;

pub(super) async fn handle(process: Arc<Process>, request: Request) -> Response {
    let exchange = wire::number_in(request.headers(), wire::EXCHANGE).expect("an exchange");
    let is_free = request.extensions().get::<Admitted>().is_none();
    let purchase = request.extensions().get::<Purchase>().expect("a purchase").clone();
    process.touch(Touch::Handler, run(&process, exchange, is_free, purchase)).await
}

async fn run(process: &Arc<Process>, exchange: usize, is_free: bool, serving: Purchase) -> Response {
    let world = &process.world;
    let status = if world.strikes(Fault::HandlerFails) {
        StatusCode::INTERNAL_SERVER_ERROR
    } else if world.strikes(Fault::HandlerRefuses) {
        StatusCode::NOT_FOUND
    } else if world.strikes(Fault::HandlerBusy) {
        if world.chance(0.7) { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::PAYMENT_REQUIRED }
    } else {
        StatusCode::OK
    };
    let has_failed = status == StatusCode::OK && world.strikes(Fault::HandlerGivesUp);
    let (run, plan, content) = {
        let mut state = world.state();
        let (run, purchase) = (state.history.runs.len(), state.history.exchanges[exchange].purchase);
        let plan = world.plan.purchases[purchase];
        let (saved_since, at, body) =
            (state.saved_since(purchase), state.moment(), content(run, plan, has_failed));
        let status = status.as_u16();
        state.history.runs.push(HandlerRun {
            at,
            exchange,
            is_free,
            saved_since,
            status,
            has_failed,
            body: body.clone(),
            has_ended: false,
        });
        state.note(|| {
            format!("{process} starts run {run} for e{exchange}{}", if is_free { ", free" } else { "" })
        });
        (run, plan, body)
    };
    match world.strikes(Fault::HandlerSlow) {
        true => world.pause(1..LONGEST_DELAY).await,
        false => world.travel().await,
    }
    if world.strikes(Fault::HandlerHangs) {
        pending::<()>().await;
    }
    world.state().history.runs[run].has_ended = true;
    if world.strikes(Fault::HandlerPanics) {
        panic_quietly();
    }
    let failing = Some(serving).filter(|_| has_failed);
    let body = match plan.streamed {
        true => streamed(process.clone(), content, failing),
        false => {
            failing.inspect(Purchase::mark_failed);
            content.into()
        }
    };
    (status, [(wire::RUN, HeaderValue::from(run))], has_failed.then_some([(wire::FAILED, "1")]), body)
        .into_response()
}

fn content(run: usize, plan: PurchasePlan, has_failed: bool) -> Bytes {
    let length = if plan.oversized { 2 * MAX_RESPONSE_BYTES } else { MAX_RESPONSE_BYTES / 4 };
    let mut content: Vec<u8> = format!("{} {run};", if has_failed { wire::FAILED } else { "run" })
        .bytes()
        .cycle()
        .take(length)
        .collect();
    content.push(wire::LAST_BYTE);
    content.into()
}

fn streamed(process: Arc<Process>, content: Bytes, failing: Option<Purchase>) -> Body {
    let chunks = content.chunks(content.len().div_ceil(CHUNKS)).map(|chunk| content.slice_ref(chunk));
    Body::from_stream(stream::iter(chunks.collect::<Vec<_>>()).then(move |chunk| {
        let process = process.clone();
        failing.as_ref().filter(|_| chunk.last() == Some(&wire::LAST_BYTE)).inspect(|it| it.mark_failed());
        async move {
            let world = &process.world;
            let producing = async {
                match world.chance(0.1) {
                    true => world.pause(0..1).await,
                    false => world.travel().await,
                }
            };
            process.touch(Touch::Chunk, producing).await;
            if world.strikes(Fault::BodyPanics) {
                panic_quietly();
            }
            if world.strikes(Fault::BodyBreaks) { Err("the source broke off") } else { Ok(chunk) }
        }
    }))
}

/// Skips the panic hook, which is left to report the panics that nobody planned.
fn panic_quietly() -> ! {
    resume_unwind(Box::new("the handler panicked"))
}
