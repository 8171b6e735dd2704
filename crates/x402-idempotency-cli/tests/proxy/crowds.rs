//! People with no money must not stop those who have it.

use std::{convert::Infallible, time::Duration};

use e2e::{
    process::eventually,
    wire::{assert_served, identifier},
};
use futures_util::{StreamExt, future::join_all, stream};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};

use crate::support::{Shop, raw::Relay};

/// Far below any timeout that would free a place by itself.
const SOON: Duration = Duration::from_secs(20);

async fn connect(shop: &Shop, text: &str) -> TcpStream {
    let mut stream = TcpStream::connect(&shop.proxy.url["http://".len()..]).await.unwrap();
    stream.write_all(text.as_bytes()).await.unwrap();
    stream
}

#[tokio::test]
async fn idle_connections_and_unfinished_uploads_give_way_to_a_buyer() {
    let payment = "payment-signature: e30=";
    for text in [
        String::new(),
        "GET /paid HTTP/1.1\r\nhost: a\r\n\r\n".to_owned(),
        format!("POST /mcp HTTP/1.1\r\nhost: a\r\n{payment}\r\ncontent-length: 9\r\n\r\nabc"),
    ] {
        let shop = Shop::start(&["--max-connections", "8"]).await;
        let _crowd = join_all((0..12).map(|_| connect(&shop, &text))).await;
        assert_served(&timeout(SOON, shop.buy(Some(&identifier()), &[])).await.expect(&text), "MISS");
        shop.proxy.logs("connections are at their limit").await;
    }
}

#[tokio::test]
async fn a_purchase_under_way_never_gives_way() {
    let shop = Shop::start(&["--max-connections", "2"]).await;
    let slow = shop.send(&shop.sign(None).await, &[("x-test-gate", "1")]);
    shop.app.reaches("handler").await;
    let mut crowd = join_all((0..4).map(|_| connect(&shop, ""))).await;
    for displaced in &mut crowd[..2] {
        assert!(timeout(SOON, displaced.read_u8()).await.unwrap().is_err());
    }
    shop.app.open_gate();
    assert_served(&slow.await.unwrap(), "MISS");
}

#[tokio::test]
async fn unfinished_uploads_over_http2_give_way_to_a_whole_request() {
    let shop = Shop::start(&["--max-connections", "8"]).await;
    let client =
        reqwest::Client::builder().no_proxy().tls_certs_only([]).http2_prior_knowledge().build().unwrap();
    for _ in 0..20 {
        let endless = stream::iter([Ok::<_, Infallible>("{")]).chain(stream::pending());
        let upload = client.post(format!("{}/mcp", shop.proxy.url)).body(reqwest::Body::wrap_stream(endless));
        tokio::spawn(upload.send());
    }
    shop.proxy.logs("HTTP/2 requests are at their limit").await;
    let answer = timeout(SOON, client.get(format!("{}/paid", shop.proxy.url)).send()).await.unwrap();
    assert_eq!(answer.unwrap().status(), 402);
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
    let shop = Shop::start(&["--max-connections", "4", "--upstream-timeout", "2s"]).await;
    let hung =
        join_all((0..4).map(async |_| shop.buy(Some(&identifier()), &[("x-test-gate", "1")]).await)).await;
    assert!(hung.iter().all(|answer| answer.status() == 504), "{hung:?}");
    eventually("a sale", async || Some(shop.buy(None, &[]).await).filter(|it| it.status() == 200)).await;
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
