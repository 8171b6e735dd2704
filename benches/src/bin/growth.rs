//! How one purchase's time and memory grow with the size of its input.
//!
//! ```text
//! cargo run --release -p benches --bin growth
//! ```
//!
//! Each figure is for a first request through the plain layer, over a paywall that does no work and
//! the memory store: the least of 50 runs, for the time and for the most heap in use beyond the request.
//! The long downloads are guarded, and run once.

use std::{
    convert::Infallible,
    time::{Duration, Instant},
};

use axum::{
    body::{Body, Bytes},
    extract::Request,
    response::Response,
};
use base64::{Engine, engine::general_purpose::STANDARD};
use futures_util::stream;
use http::HeaderValue;
use http_body_util::BodyExt;
use peak_alloc::PeakAlloc;
use tower::{Layer, ServiceExt, service_fn};
use x402_idempotency::{Idempotency, Route, headers, store::MemoryStore};
use x402_idempotency_objects::ObjectBodies;

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

const RUNS: usize = 50;
const EVENT: &[u8] = b"data: {\"choices\":[{\"delta\":{\"content\":\"one more token\"}}]}\n\n";

/// All that varies between purchases.
#[derive(Default)]
struct Input {
    /// More members of the payment's JSON.
    payment: String,
    media_type: &'static str,
    body: Bytes,
    events: usize,
}

/// Makes an input of about this many bytes, out of many small items, which cost the most.
type Shape = fn(usize) -> Input;

const SHAPES: [(&str, usize, Shape); 5] = [
    ("payment header", 1500, |bytes| {
        let payment = items(bytes * 3 / 4 - payment("").len(), |key| format!(r#""{key}":1,"#));
        Input { payment, ..Input::default() }
    }),
    ("JSON body", 100_000, |bytes| {
        let members = items(bytes, |key| format!(r#""{key}":[1.5,"text"],"#));
        upload("application/json", format!(r#"{{{members}"":0}}"#))
    }),
    ("form body", 10_000, |bytes| {
        upload("application/x-www-form-urlencoded", items(bytes, |key| format!("{key}=a%20b&")))
    }),
    ("multipart body", 100_000, |bytes| {
        let part = |key| format!("--edge\r\nContent-Disposition: form-data; name={key}\r\n\r\ntext\r\n");
        upload("multipart/form-data; boundary=edge", items(bytes, part) + "--edge--\r\n")
    }),
    ("streamed response", 100_000, |bytes| Input { events: bytes / EVENT.len(), ..Input::default() }),
];

#[tokio::main(flavor = "current_thread")]
async fn main() {
    println!("| Input | Bytes | Time, µs | Ratio | Heap, KiB | Ratio |\n|---|---|---|---|---|---|");
    for (name, usual, shape) in SHAPES {
        let (micros, kib) = measure(&shape(usual)).await;
        let (micros_10, kib_10) = measure(&shape(usual * 10)).await;
        println!(
            "| {name} | {usual} → {} | {micros:.0} → {micros_10:.0} | {:.1} | {kib:.0} → {kib_10:.0} | {:.1} |",
            usual * 10,
            micros_10 / micros,
            kib_10 / kib,
        );
    }
    println!(
        "\n| Response in a folder, MiB | Store, ms | Heap, MiB | Replay, ms | Heap, MiB |\n|---|---|---|---|---|"
    );
    for mebibytes in [102, 1024] {
        let [(storing, stored), (replaying, replayed)] = measure_download(mebibytes).await;
        println!("| {mebibytes} | {storing} | {stored:.1} | {replaying} | {replayed:.1} |");
        assert!(stored.max(replayed) < 64.0, "a download takes too much memory");
    }
}

/// Milliseconds and MiB, for a guarded purchase and for its replay.
async fn measure_download(mebibytes: usize) -> [(u128, f64); 2] {
    const CHUNK: usize = 64 * 1024;
    let folder = tempfile::tempdir().expect("a folder");
    let bodies = ObjectBodies::open(&format!("file://{}", folder.path().display())).expect("a body store");
    let idempotency = Idempotency::builder(MemoryStore::default()).body_store(bodies).build();
    let chunks =
        move || (0..(mebibytes << 20) / CHUNK).map(|index| Ok::<_, Infallible>(vec![index as u8; CHUNK]));
    let handler = axum::routing::post(async move || Body::from_stream(stream::iter(chunks())));
    let (seller, id) = (benches::guard_round(&idempotency, handler, Route::new()), benches::Id::random());
    let buy = async |cache| {
        HEAP.reset_peak_usage();
        let (before, start, mut length) = (HEAP.current_usage(), Instant::now(), 0);
        let Ok(mut response) = seller.clone().oneshot(id.request()).await;
        while let Some(frame) = response.body_mut().frame().await {
            length += frame.expect("the response is whole").data_ref().map_or(0, Bytes::len);
        }
        assert_eq!((length, &response.headers()[headers::CACHE]), (mebibytes << 20, &cache));
        (start.elapsed().as_millis(), HEAP.peak_usage().saturating_sub(before) as f64 / f64::from(1 << 20))
    };
    [buy(HeaderValue::from_static("MISS")).await, buy(HeaderValue::from_static("HIT")).await]
}

/// Microseconds and KiB.
async fn measure(input: &Input) -> (f64, f64) {
    let events = input.events;
    let paywall = service_fn(move |_: Request| async move { Ok::<_, Infallible>(paid(events)) });
    let seller = Idempotency::new(MemoryStore::default()).layer().layer(paywall);
    let (mut time, mut heap) = (Duration::MAX, usize::MAX);
    for run in 0..RUNS {
        let request = Request::post("/paid")
            .header(headers::PAYMENT_SIGNATURE, STANDARD.encode(payment(&input.payment)))
            .header(headers::PAYMENT_IDENTIFIER, format!("{run:016}"))
            .header(http::header::CONTENT_TYPE, input.media_type)
            .body(input.body.clone().into())
            .expect("the request is valid");
        HEAP.reset_peak_usage();
        let (before, start) = (HEAP.current_usage(), Instant::now());
        let Ok(mut response) = seller.clone().oneshot(request).await;
        while let Some(frame) = response.body_mut().frame().await {
            frame.expect("the response is whole");
        }
        time = time.min(start.elapsed());
        heap = heap.min(HEAP.peak_usage().saturating_sub(before));
        assert_eq!(response.headers()[headers::CACHE], "MISS");
    }
    (time.as_secs_f64() * 1e6, heap as f64 / 1024.0)
}

fn paid(events: usize) -> Response {
    let body = match events {
        0 => Body::from("goods"),
        _ => Body::from_stream(stream::iter(std::iter::repeat_n(Ok::<_, Infallible>(EVENT), events))),
    };
    let receipt = STANDARD.encode(r#"{"success":true,"transaction":"0x01","network":"eip155:84532"}"#);
    Response::builder().header(headers::PAYMENT_RESPONSE, receipt).body(body).expect("the response is valid")
}

fn payment(members: &str) -> String {
    format!(
        r#"{{{members}"x402Version":2,"accepted":{{"scheme":"exact","network":"eip155:84532"}},"payload":{{}}}}"#
    )
}

fn upload(media_type: &'static str, body: String) -> Input {
    Input { media_type, body: body.into(), ..Input::default() }
}

/// Items whose keys all differ and are in no order.
fn items(bytes: usize, item: impl Fn(String) -> String) -> String {
    let item = |index: usize| item(format!("{:08x}", (index as u32).wrapping_mul(0x9E37_79B9)));
    (0..bytes / item(0).len()).map(item).collect()
}
