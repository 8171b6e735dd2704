//! A paced connection, with the test in its server's place.

use axum::{body::Body, response::Response};
use bytes::Bytes;
use futures_util::{FutureExt, stream};
use http_body_util::BodyExt;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};
use x402_idempotency::socket::PacedStream;

async fn connection() -> (PacedStream, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    (PacedStream::new(listener.accept().await.unwrap().0), client)
}

#[tokio::test]
async fn a_body_gives_more_only_once_its_connection_has_sent_what_came_before() {
    let (mut server, mut client) = connection().await;
    let chunks = stream::repeat(Ok::<_, std::convert::Infallible>(Bytes::from(vec![7; 5000])));
    let mut body = server.pace().apply(Response::new(Body::from_stream(chunks))).into_body();
    let first = body.frame().await.unwrap().unwrap().into_data().unwrap();
    assert!(body.frame().now_or_never().is_none());
    server.write_all(&first).await.unwrap();
    client.read_exact(&mut [0; 5000]).await.unwrap();
    server.flush().await.unwrap();
    assert!(body.frame().now_or_never().is_some());
}

#[tokio::test]
async fn a_refusal_reaches_a_client_that_reads_only_after_its_upload() {
    let (mut server, mut client) = connection().await;
    tokio::spawn(async move {
        server.read_u8().await.unwrap();
        server.write_all(b"413").await.unwrap();
        server.shutdown().await.unwrap();
    });
    client.write_all(&vec![0; 20 << 20]).await.unwrap();
    let mut answer = String::new();
    client.read_to_string(&mut answer).await.unwrap();
    assert_eq!(answer, "413");
}
