//! What counts as delivered.

use std::collections::HashSet;

use base64::{Engine, engine::general_purpose::STANDARD};
use http_body_util::BodyExt;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpSocket,
};

use super::{
    Site,
    visitor::{NOTICE, Name, Visitor},
};
use crate::{
    handler::COOKIE,
    servers::Nginx,
    wire::{assert_served, header, transaction},
};

pub(super) async fn a_response_that_does_not_suit_gives_way_to_a_free_run(site: &Site) {
    let (varies, cookie) = (("x-test-vary", "Accept"), ("x-test-cookie", "1"));
    for (name, first, retry, cache) in [
        (Name::Nothing, &[varies, ("accept", "text/csv")][..], &[("accept", "application/json")][..], "MISS"),
        (Name::Nothing, &[varies, ("accept", "text/csv,*/*")], &[("accept", "text/csv, */*")], "HIT"),
        (Name::Nothing, &[("accept", "text/csv")], &[("accept", "application/json")], "HIT"),
        (Name::Nothing, &[("x-test-cache-control", "max-age=0")], &[], "MISS"),
        (Name::Nothing, &[("x-test-cache-control", "max-age=600")], &[], "HIT"),
        (Name::Nothing, &[cookie], &[cookie], "MISS"),
        (Name::Identifier, &[cookie], &[cookie], "MISS"),
    ] {
        let visitor = site.visitor(name);
        visitor.pay_and_leave(first).await;
        let served = visitor.buy(retry).await;
        assert_served(&served, cache);
        assert_eq!(header(&served, "set-cookie"), if retry == [cookie] { COOKIE } else { "" });
        assert_eq!(visitor.charges_and_runs().0, 1, "{first:?}");
    }
}

pub(super) async fn a_paid_500_gets_a_free_run(site: &Site) {
    for name in [Name::Nothing, Name::Key, Name::Identifier] {
        let (visitor, upfront) = (site.visitor(name), ("x-test-terms", "upfront"));
        assert_eq!(visitor.buy(&[upfront, ("x-test-status", "500")]).await.status(), 500);
        assert_served(&visitor.buy(&[upfront]).await, "MISS");
        assert_eq!(visitor.charges_and_runs(), (1, 2), "{name:?}");
    }
}

pub(super) async fn a_response_in_the_send_queue_is_not_delivered(site: &Site) {
    for (length, read) in [(1_000_000, 40_000), (60_000, 10_000)] {
        let visitor = site.visitor(Name::Nothing);
        read_some(&visitor, &site.url, length, read).await;
        is_handed_over(&visitor, length).await;
    }

    let (visitor, length) = (site.visitor(Name::Nothing), 60_000);
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).http2_prior_knowledge();
    let client = client.http2_initial_stream_window_size(8192).build().unwrap();
    let payment = STANDARD.encode(visitor.sign(&[]).await.to_string());
    let request = client.get(format!("{}/paid", site.url)).header("x-test-bytes", length);
    let unread = request.header("payment-signature", payment).send().await.unwrap();
    tokio::time::sleep(NOTICE).await;
    drop((unread, client));
    is_handed_over(&visitor, length).await;
}

/// nginx would take the whole response at once, unless it is told not to.
pub async fn a_download_that_is_lost_behind_nginx_is_handed_over(site: &Site) {
    let (nginx, visitor) = (Nginx::start(&site.url), site.visitor(Name::Nothing));
    read_some(&visitor, &nginx.url, 20_000_000, 100_000).await;
    is_handed_over(&visitor, 20_000_000).await;
}

pub(super) async fn a_stream_that_is_read_to_its_last_event_is_delivered(site: &Site) {
    let (visitor, mut transactions) = (site.visitor(Name::Nothing), HashSet::new());
    for _ in 0..30 {
        let request = visitor.request("/stream", &[]);
        let payment = visitor.buyer.sign(&request, None).await.unwrap();
        let (mut stream, mut read) =
            (visitor.buyer.stream(request, Some(&payment)).await.unwrap(), Vec::new());
        while !read.ends_with(b"[DONE]\n\n") {
            read.extend(stream.frame().await.unwrap().unwrap().into_data().unwrap());
        }
        transactions.insert(transaction(&stream));
    }
    assert_eq!((transactions.len(), visitor.charges_and_runs().0), (30, 30));
    visitor.sales(|sales| sales.iter().filter(|sale| sale.delivered == Some(true)).count() == 30).await;
}

/// Buys `length` bytes on a slow link, and leaves once `read` have come.
async fn read_some(visitor: &Visitor<'_>, url: &str, length: usize, read: usize) {
    let (payment, socket) =
        (STANDARD.encode(visitor.sign(&[]).await.to_string()), TcpSocket::new_v4().unwrap());
    socket.set_recv_buffer_size(8192).unwrap();
    let mut link = socket.connect(url.trim_start_matches("http://").parse().unwrap()).await.unwrap();
    let head = format!(
        "GET /paid HTTP/1.1\r\nhost: 127.0.0.1\r\nx-test-bytes: {length}\r\npayment-signature: {payment}\r\n\r\n"
    );
    link.write_all(head.as_bytes()).await.unwrap();
    link.read_exact(&mut vec![0; read]).await.unwrap();
    // Long enough for the seller to fill every buffer on the way.
    tokio::time::sleep(NOTICE * (2 + length as u32 / 2_000_000)).await;
}

async fn is_handed_over(visitor: &Visitor<'_>, length: usize) {
    let sales = visitor.sales(|sales| sales.iter().any(|sale| sale.status.is_some())).await;
    assert_eq!(sales[0].delivered, Some(false), "{length}");
    let retry = visitor.buy(&[("x-test-bytes", &length.to_string())]).await;
    assert_eq!((retry.body().len(), visitor.charges_and_runs().0), (length, 1));
    visitor.sales(|sales| sales[0].delivered == Some(true)).await;
}
