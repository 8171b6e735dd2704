//! Requests with no payment. Each side waits for the other's last words, so anything that buffered would hang.

use crate::support::raw::{Relay, fields};

const CHUNKED: &str = "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\ntrailer: x-sum\r\n\r\n";
const FORWARDED: &str =
    "x-forwarded-for: 10.0.0.1\r\nx-forwarded-proto: https\r\nx-forwarded-host: outer.example\r\n";

#[tokio::test]
async fn headers_of_one_connection_are_dropped_and_the_peer_is_named() {
    let relay = Relay::start(&[]).await;
    let request = format!(
        "GET //a/../b%2F?q=%20 HTTP/1.1\r\nhost: Shop.example:81\r\nconnection: x-hop, upgrade\r\nx-hop: 1\r\n\
         upgrade: h2c\r\nkeep-alive: 5\r\nproxy-authorization: x\r\nx-purchase-key: x\r\nx_purchase_key: x\r\n\
         forwarded: for=x\r\naccept-encoding: br\r\n{FORWARDED}\r\n"
    );
    let (mut buyer, mut app) = (relay.connect(&request).await, relay.accept().await);
    let head = app.head().await;
    assert!(head.starts_with("GET //a/../b%2F?q=%20 HTTP/1.1\r\n"), "{head}");
    assert_eq!(
        fields(&head),
        [
            "accept-encoding: br",
            "host: Shop.example:81",
            "x-forwarded-for: 127.0.0.1",
            "x-forwarded-host: Shop.example:81",
            "x-forwarded-proto: http"
        ]
    );
    app.write(
        "HTTP/1.1 200 OK\r\nconnection: x-hop\r\nx-hop: 1\r\nkeep-alive: 5\r\nset-cookie: a\r\nset-cookie: b\r\n\
         content-length: 0\r\n\r\n",
    )
    .await;
    assert_eq!(fields(&buyer.head().await), ["content-length: 0", "set-cookie: a", "set-cookie: b"]);
}

#[tokio::test]
async fn a_trusted_load_balancers_headers_are_kept() {
    let relay = Relay::start(&["--trust-forwarded"]).await;
    let _buyer = relay.connect(&format!("GET / HTTP/1.1\r\nhost: a\r\n{FORWARDED}\r\n")).await;
    assert_eq!(
        fields(&relay.accept().await.head().await),
        [
            "host: a",
            "x-forwarded-for: 10.0.0.1, 127.0.0.1",
            "x-forwarded-host: outer.example",
            "x-forwarded-proto: https"
        ]
    );
}

#[tokio::test]
async fn uploads_streams_and_trailers_pass_as_they_come() {
    let relay = Relay::start(&[]).await;
    let head =
        "POST / HTTP/1.1\r\nhost: a\r\nte: trailers\r\ntransfer-encoding: chunked\r\ntrailer: x-sum\r\n\r\n";
    let (mut buyer, mut app) = (relay.connect(&format!("{head}3\r\nup1\r\n")).await, relay.accept().await);
    assert!(app.until("up1").await.contains("te: trailers\r\n"));
    app.write(&format!("{CHUNKED}5\r\ndown1\r\n")).await;
    buyer.until("down1").await;
    buyer.write("3\r\nup2\r\n0\r\nx-sum: 12\r\n\r\n").await;
    assert!(app.until("x-sum: 12\r\n\r\n").await.contains("up2"));
    app.write("5\r\ndown2\r\n0\r\nx-sum: 34\r\n\r\n").await;
    assert!(buyer.until("x-sum: 34\r\n\r\n").await.contains("down2"));
}

#[tokio::test]
async fn a_stream_that_breaks_off_does_not_look_whole() {
    let relay = Relay::start(&[]).await;
    let (mut buyer, mut app) =
        (relay.connect("GET / HTTP/1.1\r\nhost: a\r\n\r\n").await, relay.accept().await);
    app.head().await;
    app.write(&format!("{CHUNKED}5\r\ndown1\r\n")).await;
    buyer.until("down1\r\n").await;
    drop(app);
    assert_eq!(buyer.rest().await, "");
}

#[tokio::test]
async fn a_websocket_is_joined_both_ways_until_the_proxy_stops() {
    let mut relay = Relay::start(&[]).await;
    let upgrade = "connection: keep-alive, Upgrade\r\nupgrade: websocket\r\n";
    let mut buyer = relay.connect(&format!("GET / HTTP/1.1\r\nhost: a\r\n{upgrade}\r\n")).await;
    let mut app = relay.accept().await;
    assert!(app.head().await.contains("upgrade: websocket\r\n"));
    app.write(&format!("HTTP/1.1 101 Switching Protocols\r\n{upgrade}\r\nhello")).await;
    assert_eq!(fields(&buyer.head().await), ["connection: upgrade", "upgrade: websocket"]);
    assert_eq!(buyer.until("hello").await, "hello");
    buyer.write("ping").await;
    assert_eq!(app.until("ping").await, "ping");

    relay.proxy.process.signal("TERM");
    assert_eq!(buyer.rest().await, "");
    assert!(relay.proxy.process.wait().await.success());
}

#[tokio::test]
async fn http2_reaches_the_app_as_http1_with_its_cookies_joined() {
    let relay = Relay::start(&[]).await;
    let client =
        reqwest::Client::builder().no_proxy().tls_certs_only([]).http2_prior_knowledge().build().unwrap();
    let request = client.get(&relay.proxy.url).header("cookie", "a=1").header("cookie", "b=2");
    let (answer, mut app) = (tokio::spawn(request.send()), relay.accept().await);
    let (head, host) = (app.head().await, relay.proxy.url.replace("http://", "host: "));
    assert!(fields(&head).contains(&"cookie: a=1; b=2") && fields(&head).contains(&&*host), "{head}");
    app.write("HTTP/1.0 200 OK\r\n\r\nwhole").await;
    drop(app);
    assert_eq!(answer.await.unwrap().unwrap().text().await.unwrap(), "whole");
}

#[tokio::test]
async fn a_request_with_no_one_host_or_no_path_gets_400() {
    let relay = Relay::start(&[]).await;
    for request in [
        "GET / HTTP/1.1\r\nhost: a\r\nhost: b",
        "GET / HTTP/1.1\r\nhost: a@b",
        "CONNECT a:1 HTTP/1.1\r\nhost: a:1",
    ] {
        let answer = relay.connect(&format!("{request}\r\n\r\n")).await.until("}").await;
        assert!(answer.starts_with("HTTP/1.1 400") && answer.contains("request_malformed"), "{answer}");
    }
}

#[tokio::test]
async fn silence_on_either_side_ends_a_connection() {
    let relay =
        Relay::start(&["--upstream-timeout", "1s", "--idle-timeout", "2s", "--header-timeout", "1s"]).await;
    let request = "GET / HTTP/1.1\r\nhost: a\r\n\r\n";
    let (mut stalled, mut app) = (relay.connect(request).await, relay.accept().await);
    app.head().await;
    app.write(&format!("{CHUNKED}5\r\ndown1\r\n")).await;
    let mut unanswered = relay.connect(request).await;
    assert!(unanswered.head().await.starts_with("HTTP/1.1 504"));
    assert!(stalled.rest().await.ends_with("down1\r\n"));
}

#[tokio::test]
async fn a_connection_past_the_limit_waits_until_a_silent_one_is_closed() {
    let relay = Relay::start(&["--max-connections", "2", "--header-timeout", "1s"]).await;
    let mut silent = [relay.connect("").await, relay.connect("GET / HT").await];
    let _buyer = relay.connect("GET /third HTTP/1.1\r\nhost: a\r\n\r\n").await;
    let mut app = relay.accept().await;
    assert!(app.head().await.starts_with("GET /third"));
    assert!(!relay.proxy.page("metrics").await.1.contains(r#"{listener="buyers"} 3"#));
    for socket in &mut silent {
        assert_eq!(socket.rest().await, "");
    }
}
