//! One request: the buyer's end of it, and the server that carries it.

use std::{cell::Cell, future::pending, panic::AssertUnwindSafe, sync::Arc};

use axum::{Error, body::Body, extract::Request, response::Response};
use futures_util::StreamExt;
use http::{
    HeaderMap, Method,
    header::{CONTENT_TYPE, COOKIE},
};
use http_body_util::BodyExt;
use serde_json::Value;
use tower::ServiceExt;
use x402_idempotency::headers::{
    CACHE, IDEMPOTENCY_KEY, PAYMENT_IDENTIFIER, PAYMENT_RESPONSE, PAYMENT_SIGNATURE,
};

use crate::{
    fault::{Fault, Touch},
    history::{Cache, Exchange, Lookup, Moment, Offer, Problem, Reply},
    plan::Millis,
    seller::{Replica, Seller, TIME_OUTSIDE},
    wire,
    world::{World, sleep},
};

#[derive(Clone, Copy)]
pub(super) struct Order {
    pub(super) purchase: usize,
    pub(super) item: usize,
    pub(super) authorization: usize,
    pub(super) caller: usize,
    pub(super) is_stranger: bool,
}

/// Sends a paid request to some replica, and returns as much of the answer as came.
pub(super) async fn send(seller: Arc<Seller>, order: Order) -> Option<Reply> {
    let (world, replica) = (&seller.world, seller.pick()?);
    let (exchange, request) = open(&replica, order);
    let hang_up = async {
        match (world.strikes(Fault::HangUp), world.chance(0.6)) {
            (false, _) => pending().await,
            (true, true) => sleep(world.span(0..1) / 5).await,
            (true, false) => world.pause(0..3).await,
        }
    };
    let ending = tokio::select! {
        biased;
        () = replica.process.died() => "is reset",
        () = hang_up => "is hung up on",
        () = sleep(world.plan.patience()) => {
            world.state().history.exchanges[exchange].is_stuck = true;
            "is stuck"
        }
        () = serve(&replica, exchange, request) => "ends",
    };
    let mut state = world.state();
    let reply = state.history.exchanges[exchange].reply.clone();
    state.note(|| format!("e{exchange} {ending}: {}", reply.as_ref().map_or("no answer".into(), describe)));
    reply
}

/// Asks the outcome lookup about a purchase.
pub(crate) async fn look_up(replica: &Replica, purchase: usize, is_last: bool) {
    let process = &replica.process;
    let sent = process.world.state().moment();
    let request =
        Request::get("/outcome").header(PAYMENT_IDENTIFIER, wire::identifier(&process.world.plan, purchase));
    let asking = async {
        let request = request.body(()).expect("a valid request");
        let Ok(response) = replica.idempotency.outcome_lookup().oneshot(request).await;
        process.before(Touch::Answer).await;
        response.into_body().collect().await.expect("a whole body").to_bytes()
    };
    let body = tokio::select! {
        biased;
        () = process.died() => return,
        body = asking => body,
    };
    let answer: Value = serde_json::from_slice(&body).expect("JSON");
    let mut state = process.world.state();
    let lookup = Lookup {
        sent,
        at: state.moment(),
        purchase,
        outcome: answer["outcome"].as_str().unwrap_or("no answer").to_owned(),
        receipt: wire::settled_in(&answer["receipt"]),
        remembers: answer["remembers_seconds"].as_u64().unwrap_or_default() * 1000,
        is_last,
    };
    state.note(|| format!("{process} looks up p{purchase}: {}", lookup.outcome));
    state.history.lookups.push(lookup);
}

fn open(
    replica: &Replica,
    Order { purchase, item, authorization, caller, is_stranger }: Order,
) -> (usize, Request) {
    let mut state = replica.process.world.state();
    let (sent, exchange) = (state.moment(), state.history.exchanges.len());
    let is_resent = state.history.exchanges.iter().any(|earlier| earlier.authorization == authorization);
    state.history.exchanges.push(Exchange {
        sent,
        purchase,
        item,
        authorization,
        process: replica.process.id,
        caller,
        is_stranger,
        is_resent,
        told_of: None,
        offered: None,
        left_paywall: None,
        handed_over: false,
        reply: None,
        is_stuck: false,
    });
    state.note(|| {
        format!(
            "e{exchange} asks {} for p{purchase}, item {item}, as caller {caller}, with a{authorization}{}",
            replica.process,
            if is_stranger { ", as a stranger" } else { "" }
        )
    });
    let plan = &replica.process.world.plan;
    let payment = wire::payment(plan, purchase, authorization, state.history.authorizations[authorization]);
    let payment = wire::encode(&payment);
    let length = if state.strikes(Fault::Garbled, 1.0) { payment.len() / 2 } else { payment.len() };
    let session = if caller == 0 { String::new() } else { format!("; session={caller}") };
    let request = Request::builder()
        .method(if plan.is_unsafe { Method::POST } else { Method::GET })
        .uri(format!("/items/{item}"))
        .header(COOKIE, format!("_ga={exchange}{session}"))
        .header(PAYMENT_SIGNATURE, &payment.as_bytes()[..length])
        .header(wire::EXCHANGE, exchange);
    let request = match (plan.stock, plan.purchases[purchase].keyed) {
        (false, _) => request.header(PAYMENT_IDENTIFIER, wire::identifier(plan, purchase)),
        (true, true) => request.header(IDEMPOTENCY_KEY, purchase),
        (true, false) => request,
    };
    (exchange, request.body(Body::empty()).expect("a valid request"))
}

async fn serve(replica: &Replica, exchange: usize, request: Request) {
    let (process, world) = (&replica.process, &replica.process.world);
    let stalled_before = process.stalled() - process.frozen_for();
    let started = world.state().now();
    let answering = async { (replica.app.clone().oneshot(request).await, TIME_OUTSIDE.with(Cell::get)) };
    let (Ok(response), time_outside) = TIME_OUTSIDE.scope(Cell::new(0), answering).await;
    let waited = (world.state().now() - started).saturating_sub(time_outside);
    let run =
        wire::number_in(response.headers(), wire::RUN).filter(|_| response.headers().contains_key(CACHE));
    let at = world.state().moment();
    world.state().history.exchanges[exchange].offered =
        run.map(|run| Offer { at, run, receipt: receipt_in(response.headers()) });
    world.state().history.exchanges[exchange].told_of =
        receipt_in(response.headers()).filter(|_| response.status() == 410);
    process.before(Touch::Answer).await;
    let at = world.state().moment();
    let (reply, mut body) = read_head(response, at, process.stalled() - stalled_before, waited).await;
    let is_passing_error = reply.cache.is_none() && reply.status >= 400;
    world.state().history.exchanges[exchange].reply = Some(reply);

    let update =
        |change: &dyn Fn(&mut Reply)| world.state().history.exchanges[exchange].reply.as_mut().map(change);
    if is_passing_error {
        // The layer leaves such a body alone, so a panic in it costs this connection, as in any server.
        let frames = AssertUnwindSafe(body.into_data_stream()).catch_unwind();
        body = Body::from_stream(frames.map(|data| data.unwrap_or_else(|_| Err(Error::new("a panic")))));
    }
    while keeps_reading(world).await {
        let Some(frame) = body.frame().await else {
            update(&|reply| reply.is_whole = true);
            return;
        };
        let Ok(frame) = frame else { return };
        let data = frame.into_data().unwrap_or_default();
        world.state().history.exchanges[exchange].handed_over |= data.last() == Some(&wire::LAST_BYTE);
        process.after(Touch::Answer).await;
        update(&|reply| reply.body.extend_from_slice(&data));
    }
}

async fn keeps_reading(world: &World) -> bool {
    if !world.strikes(Fault::SlowReader) {
        return true;
    }
    world.pause(0..3).await;
    world.chance(0.5)
}

/// A problem's body is read with its head, and any other is left.
async fn read_head(response: Response, at: Moment, stalled: Millis, waited: Millis) -> (Reply, Body) {
    let (head, mut body) = response.into_parts();
    let mut problem = None;
    if head.headers.get(CONTENT_TYPE).is_some_and(|media_type| media_type == "application/problem+json") {
        let whole = std::mem::take(&mut body).collect().await.expect("a whole body").to_bytes();
        let json: Value = serde_json::from_slice(&whole).expect("JSON");
        let text = |field: &str| json[field].as_str().unwrap_or_default().to_owned();
        let differs = serde_json::from_value(json["differs"].clone()).unwrap_or_default();
        problem = Some(Problem { code: text("code"), payment: text("payment"), differs });
    }
    let reply = Reply {
        at,
        stalled,
        waited,
        status: head.status.as_u16(),
        cache: head.headers.get(CACHE).map(|cache| if cache == "HIT" { Cache::Hit } else { Cache::Miss }),
        receipt: receipt_in(&head.headers),
        run: wire::number_in(&head.headers, wire::RUN),
        problem,
        body: Vec::new(),
        is_whole: false,
        has_failed: head.headers.contains_key(wire::FAILED),
    };
    (reply, body)
}

fn receipt_in(headers: &HeaderMap) -> Option<usize> {
    wire::settled_in(&serde_json::from_str(&wire::decode(headers.get(PAYMENT_RESPONSE)?)?).ok()?)
}

fn describe(reply: &Reply) -> String {
    let parts = [
        Some(reply.status.to_string()),
        reply.problem.as_ref().map(|problem| format!("{}, payment {}", problem.code, problem.payment)),
        reply.cache.map(|cache| format!("{cache:?}")),
        reply.run.map(|run| format!("run {run}")),
        reply.receipt.map(|transaction| format!("receipt t{transaction}")),
        (!reply.is_whole).then(|| "cut off".to_owned()),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}
