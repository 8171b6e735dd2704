//! People with no money must not stop those who have it.

use std::{
    convert::Infallible,
    time::{Duration, Instant},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use e2e::{
    process::eventually,
    shop::Shop,
    wire::{assert_served, get, identifier},
};
use futures_util::{StreamExt, future::join_all, stream};
use http::Method;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};
use x402_idempotency_testkit::Fault;

use crate::support::{Proxied, client, raw::Relay};

/// The default limit on connections.
const LIMIT: usize = 4096;
/// A crowd gathers this many at a time, since on a busy machine a burst of claims can outlast the store's timeout.
const BATCH: usize = 8;
/// Far below any timeout that would free a place by itself.
const SOON: Duration = Duration::from_secs(20);

async fn connect(shop: &Shop<Proxied>, text: &str) -> TcpStream {
    let mut stream = TcpStream::connect(&shop.proxy.url["http://".len()..]).await.unwrap();
    stream.write_all(text.as_bytes()).await.unwrap();
    stream
}

/// A payment of the right form, which no facilitator takes.
async fn junk(shop: &Shop<Proxied>) -> String {
    let mut payment = shop.sign(Some(&identifier())).await;
    payment["payload"]["signature"] = format!("0x{}", "00".repeat(65)).into();
    BASE64_STANDARD.encode(payment.to_string())
}

fn head_of_upload(payment: &str, length: usize) -> String {
    format!(
        "POST /paid HTTP/1.1\r\nhost: a\r\npayment-signature: {payment}\r\ncontent-length: {length}\r\n\r\n"
    )
}

/// Each asks for the price, and then pays with a body of `length`. `--nocapture` shows how long that took.
async fn assert_buyers_are_served(shop: &Shop<Proxied>, buyers: usize, length: usize, crowd: &str) {
    let (began, before) = (Instant::now(), shop.settlements());
    let buy = async |_| {
        let mut request = get("/paid", &[]).map(|_| vec![b'x'; length].into());
        *request.method_mut() = Method::POST;
        shop.buyer.buy(request, &identifier()).await.unwrap()
    };
    let answers = timeout(SOON, join_all((0..buyers).map(buy))).await.expect(crowd);
    println!("{crowd}: {buyers} served in {:?}", began.elapsed());
    answers.iter().for_each(|answer| assert_served(answer, "MISS"));
    assert_eq!(shop.settlements(), before + buyers);
}

#[tokio::test]
async fn idle_connections_and_unfinished_uploads_give_way_to_a_buyer() {
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    for (name, text) in [
        ("silent connections", ""),
        ("keep-alive connections", "GET /paid HTTP/1.1\r\nhost: a\r\n\r\n"),
        ("unfinished uploads", "POST /mcp HTTP/1.1\r\nhost: a\r\ncontent-length: 9\r\n\r\nabc"),
    ] {
        let (shop, mut crowd) = (Proxied::start(&[]).await, Vec::new());
        for _ in 0..LIMIT {
            let mut stream = connect(&shop, text).await;
            if text.starts_with("GET") {
                stream.read_u8().await.unwrap();
            }
            crowd.push(stream);
        }
        assert_buyers_are_served(&shop, 1, 0, name).await;
        shop.proxy.logs("connections are at their limit").await;
    }
}

#[tokio::test]
async fn stalled_uploads_of_2_mib_stop_no_buyer() {
    const LENGTH: usize = 2 << 20;
    let (shop, mut crowd) = (Proxied::start(&[]).await, Vec::new());
    for _ in 0..64 {
        crowd.push(
            connect(&shop, &(head_of_upload(&junk(&shop).await, LENGTH) + &"x".repeat(LENGTH - 1))).await,
        );
    }
    assert_buyers_are_served(&shop, 1, 200, "stalled uploads").await;
    // An upload keeps its room for a second.
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_buyers_are_served(&shop, 1, LENGTH, "stalled uploads, and a long body").await;
}

#[tokio::test]
async fn junk_payments_that_hang_up_in_a_slow_verify_stop_no_buyer() {
    // More than the 256 attempts that may go on once their buyers have left.
    const JUNK: usize = 304;
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    let (shop, mut crowd) = (Proxied::start(&[]).await, Vec::new());
    for _ in 0..JUNK {
        shop.mock.fail_verify(Fault::StallRequest);
        let mut payment = shop.sign(Some(&identifier())).await;
        payment["payload"]["authorization"]["validBefore"] = "1".into();
        crowd.push(connect(&shop, &head_of_upload(&BASE64_STANDARD.encode(payment.to_string()), 0)).await);
        if crowd.len() % BATCH == 0 {
            eventually("each verify call", async || (shop.mock.verify_calls() == crowd.len()).then_some(()))
                .await;
        }
    }
    drop(crowd);
    assert_buyers_are_served(&shop, 62, 200, "junk that hung up").await;
}

#[tokio::test]
async fn sales_go_on_after_the_handler_has_hung_on_224_requests() {
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    // With the usual 1,024 open files, the proxy takes 224 connections.
    for flags in [&[][..], &["--max-connections", "224"]] {
        sales_go_on_after_hung_handlers(flags).await;
    }
}

async fn sales_go_on_after_hung_handlers(flags: &[&str]) {
    let (shop, mut hung, mut handlers) = (Proxied::start(flags).await, Vec::new(), 0);
    for _ in 0..224 / BATCH {
        for _ in 0..BATCH {
            hung.push(shop.start_paying(&shop.sign(Some(&identifier())).await, &[("x-test-gate", "1")]));
        }
        eventually("each handler", async || {
            handlers += shop.app.take_events().iter().filter(|event| *event == "handler").count();
            (handlers == hung.len()).then_some(())
        })
        .await;
    }
    if flags.is_empty() {
        assert_buyers_are_served(&shop, 1, 0, "hung handlers").await;
    }
    hung.iter().for_each(|request| request.abort());
    join_all(hung).await;
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    assert_buyers_are_served(&shop, 1, 0, "hung handlers whose buyers left").await;
}

#[tokio::test]
async fn a_paid_body_of_5_mib_gets_a_413_that_its_client_can_read() {
    const LENGTH: usize = 5 << 20;
    let (shop, mut status) = (Proxied::start(&[]).await, [0; 12]);
    let (payment, began) = (junk(&shop).await, Instant::now());
    let mut buyer = connect(&shop, &(head_of_upload(&payment, LENGTH) + &"x".repeat(LENGTH))).await;
    buyer.read_exact(&mut status).await.unwrap();
    println!("a long body: refused in {:?}", began.elapsed());
    assert_eq!(&status, b"HTTP/1.1 413");
    let chunks = stream::iter((0..5).map(|_| Ok::<_, Infallible>(vec![0; 1 << 20])));
    for body in [vec![0; LENGTH].into(), reqwest::Body::wrap_stream(chunks)] {
        let upload = client().post(format!("{}/paid", shop.proxy.url)).header("payment-signature", &payment);
        assert_eq!(upload.body(body).send().await.unwrap().status(), 413);
    }
}

#[tokio::test]
async fn a_purchase_under_way_never_gives_way() {
    let shop = Proxied::start(&["--max-connections", "2"]).await;
    let slow = shop.start_paying(&shop.sign(None).await, &[("x-test-gate", "1")]);
    shop.app.reaches("handler").await;
    let mut crowd = join_all((0..4).map(|_| connect(&shop, ""))).await;
    for displaced in &mut crowd[..2] {
        assert!(timeout(SOON, displaced.read_u8()).await.unwrap().is_err());
    }
    shop.app.open_gate();
    assert_served(&slow.await.unwrap(), "MISS");
}

#[tokio::test]
async fn three_http2_connections_with_unfinished_uploads_give_way_to_a_buyer() {
    let http2 =
        || reqwest::Client::builder().no_proxy().tls_certs_only([]).http2_prior_knowledge().build().unwrap();
    // They fill only a lower limit than the default, as in a process that may have few files.
    for flags in [&[][..], &["--max-connections", "224"]] {
        let shop = Proxied::start(flags).await;
        let (url, payment) = (format!("{}/paid", shop.proxy.url), junk(&shop).await);
        for client in [http2(), http2(), http2()] {
            client.get(&url).send().await.unwrap();
            for _ in 0..100 {
                let endless = stream::iter([Ok::<_, Infallible>("{")]).chain(stream::pending());
                let upload = client.post(&url).header("payment-signature", &payment);
                tokio::spawn(upload.body(reqwest::Body::wrap_stream(endless)).send());
            }
        }
        shop.proxy.reports(r#"proxy_requests_total{payment="present"} 300"#).await;
        let payment = BASE64_STANDARD.encode(shop.sign(None).await.to_string());
        let began = Instant::now();
        let answer = timeout(SOON, http2().get(&url).header("payment-signature", payment).send()).await;
        println!("HTTP/2 uploads with {flags:?}: served in {:?}", began.elapsed());
        assert_eq!((answer.unwrap().unwrap().status().as_u16(), shop.settlements()), (200, 1));
        if !flags.is_empty() {
            shop.proxy.logs("HTTP/2 requests are at their limit").await;
        }
    }
}

#[tokio::test]
async fn an_unpaid_answer_that_is_not_read_over_http2_gives_way() {
    let endless = || axum::body::Body::from_stream(stream::repeat(Ok::<_, Infallible>("x".repeat(4096))));
    let app = e2e::seller::serve(axum::Router::new().fallback(async move || endless())).await;
    let proxy = crate::support::Sidecar::start(&app, &app, &["--max-connections", "2"]).await;
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).http2_prior_knowledge();
    let (client, mut unread) = (client.http2_initial_stream_window_size(100).build().unwrap(), Vec::new());
    for _ in 0..4 {
        unread.push(timeout(SOON, client.get(&proxy.url).send()).await.unwrap().unwrap());
    }
    assert!(unread.iter().all(|answer| answer.status() == 200));
}

#[tokio::test]
async fn sales_go_on_after_the_app_has_hung_on_as_many_requests_as_there_is_room_for() {
    let shop = Proxied::start(&["--max-connections", "4", "--upstream-timeout", "2s"]).await;
    let hung =
        join_all((0..4).map(async |_| shop.buy_as(Some(&identifier()), &[("x-test-gate", "1")]).await)).await;
    assert!(hung.iter().all(|answer| answer.status() == 504), "{hung:?}");
    eventually("a sale", async || Some(shop.buy_as(None, &[]).await).filter(|it| it.status() == 200)).await;
    assert_eq!(shop.settlements(), 1);
}

#[tokio::test]
async fn a_client_that_reads_only_after_its_upload_gets_the_413() {
    const LENGTH: usize = 20 << 20;
    let relay = Relay::start(&[]).await;
    let mut buyer =
        relay.connect(&format!("POST /mcp HTTP/1.1\r\nhost: a\r\ncontent-length: {LENGTH}\r\n\r\n")).await;
    buyer.write(&" ".repeat(LENGTH)).await;
    assert!(buyer.head().await.starts_with("HTTP/1.1 413"));
}
