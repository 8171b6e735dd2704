//! Spellings of one request match, and different requests do not.

use axum::{body::Body, routing::any};
use bytes::Bytes;
use e2e::{
    shop::Shop,
    wire::{self, assert_replays, assert_served, identifier},
};
use http::Request;

use crate::support::{KIB, assert_differs, feed::Feed, post};

const JSON: &str = "application/json";
const FORM: &str = "application/x-www-form-urlencoded";
const SAME: &[&str] = &[];

/// Asserts the parts in which a retry differs from a first request.
async fn compare(first: Request<impl Into<Body>>, retry: Request<impl Into<Body>>, parts: &[&str]) {
    let shop = Shop::new(guarded!());
    let first = shop.order(first).await;
    assert_served(&first, "MISS");
    let retry = shop.order(retry).await;
    if parts.is_empty() {
        assert_replays(&retry, &first)
    } else {
        assert_differs(&retry, parts)
    }
    shop.assert_charges_and_runs(1, 1);
}

fn with_header(mut request: Request<Body>, name: &'static str, value: &str) -> Request<Body> {
    request.headers_mut().append(name, value.parse().unwrap());
    request
}

#[tokio::test]
async fn targets_compare_by_meaning() {
    let cases: [(_, _, &[_]); 12] = [
        ("/caf%C3%A9/~a", "/caf%c3%a9/%7Ea", SAME),
        ("/a?x=1&y=%41", "/a?y=A&%78=1", SAME),
        ("/a?x=1&y=2&x=3", "/a?y=2&x=1&x=3", SAME),
        ("/a", "/a?", SAME),
        ("/a/b", "/a%2Fb", &["path"]),
        ("/a", "/a/", &["path"]),
        ("/a", "/A", &["path"]),
        ("/a?x=1&x=2", "/a?x=2&x=1", &["query"]),
        ("/a?x=1+2", "/a?x=1%202", &["query"]),
        ("/a?q", "/a?q=", &["query"]),
        ("/a?x=1&y=2", "/a?x=1%26y=2", &["query"]),
        ("/a?r[][x]=1&r[][y]=2", "/a?r[][y]=2&r[][x]=1", &["query"]),
    ];
    for (first, retry, parts) in cases {
        println!("{first} and {retry}");
        compare(wire::get(first, &[]), wire::get(retry, &[]), parts).await;
    }
}

#[tokio::test]
async fn json_compares_by_meaning() {
    let cases: [(_, _, &[_]); 10] = [
        (r#"{"a":1,"b":["é/"]}"#, "{\r\n\t\"b\" : [ \"\\u00E9\\/\" ],\r\n\t\"a\" : 1\r\n}\r\n", SAME),
        (r#""😀""#, r#""\ud83d\ude00""#, SAME),
        (r#"{"a":1,"b":2}"#, "\u{feff}{\"b\":2,\"a\":1}", SAME),
        (r#"{"a":1,"a":2}"#, r#"{"a":1,"a":2}"#, SAME),
        (r#"{"a":1,"a":2}"#, r#"{"a":2}"#, &["body"]),
        (r#"{"a":1}"#, r#"{"a":1,"b":null}"#, &["body"]),
        ("[1]", "[1.0]", &["body"]),
        ("[1,2]", "[2,1]", &["body"]),
        ("[9007199254740993.0]", "[9007199254740992.0]", &["body"]),
        ("{broken", "{ broken", &["body"]),
    ];
    for (first, retry, parts) in cases {
        println!("{first} and {retry}");
        compare(post(JSON, first), post(JSON, retry), parts).await;
    }
    let vendor = "application/vnd.api+json";
    compare(post(vendor, "[1]"), post(vendor, "[ 1 ]"), SAME).await;
    compare(post("text/plain", "[1]"), post("text/plain", "[ 1 ]"), &["body"]).await;
}

#[tokio::test]
async fn media_types_compare_by_meaning() {
    let cases: [(_, _, _, &[_]); 8] = [
        (JSON, "Application/JSON", "{}", SAME),
        (JSON, "application/json; charset=UTF-8", "\"é\"", SAME),
        (JSON, "application/json ;Charset=\"utf-8\";", "{}", SAME),
        ("text/plain", "text/plain; charset=ISO-8859-1", "ascii", SAME),
        ("text/csv; a=1; b=2", "text/csv;B=2;A=\"1\"", "x", SAME),
        (JSON, "text/plain", "", SAME),
        ("text/plain", "text/plain; charset=ISO-8859-1", "é", &["media_type"]),
        ("text/plain", "text/html", "x", &["media_type"]),
    ];
    for (first, retry, body, parts) in cases {
        println!("{first} and {retry}");
        compare(post(first, body), post(retry, body), parts).await;
    }
}

#[tokio::test]
async fn content_encoding_and_a_second_media_type_count() {
    let text = || post("text/plain", "x");
    compare(text(), with_header(text(), "content-encoding", "Identity"), SAME).await;
    compare(text(), with_header(text(), "content-encoding", "gzip"), &["media_type"]).await;
    let with_second = |second| with_header(text(), "content-type", second);
    compare(with_second("text/html"), with_second("text/csv"), &["media_type"]).await;
}

#[tokio::test]
async fn forms_of_any_length_compare_by_meaning() {
    let long = "x".repeat(500 * KIB);
    compare(post(FORM, format!("a=%7e&text={long}")), post(FORM, format!("text={long}&a=~")), SAME).await;
    compare(post(FORM, "a=1&a=2"), post(FORM, "a=2&a=1"), &["body"]).await;
    let many = "a=1&".repeat(20_000);
    compare(post(FORM, format!("{many}z=~")), post(FORM, format!("{many}z=%7E")), SAME).await;
    compare(post(FORM, format!("{many}z=1")), post(FORM, format!("{many}z=2")), &["body"]).await;
}

fn multipart(boundary: &str, name: &str, file: &str) -> String {
    format!(
        "--{boundary}\r\nContent-Disposition: form-data; name=\"file\"; filename=\"{name}\"\r\n\r\n\
         {file}\r\n--{boundary}--\r\n"
    )
}

fn upload(boundary: &str, name: &str, file: &str) -> Request<Body> {
    post(&format!("multipart/form-data; boundary=\"{boundary}\""), multipart(boundary, name, file))
}

#[tokio::test]
async fn upload_with_a_new_boundary_replays() {
    let first = || upload("----WebKitFormBoundary7MA4YWxk", "a.txt", "one\r\n--two");
    compare(first(), upload("d41d8cd98f00b204", "a.txt", "one\r\n--two"), SAME).await;
    compare(first(), upload("=_Part 1/a:b", "a.txt", "one\r\n--two"), SAME).await;
    compare(first(), upload("d41d8cd98f00b204", "b.txt", "one\r\n--two"), &["body"]).await;
    compare(first(), upload("d41d8cd98f00b204", "a.txt", "one\r\n--too"), &["body"]).await;
}

#[tokio::test]
async fn boundary_counts_where_it_decides_what_the_body_means() {
    let body = || multipart("a", "a.txt", &multipart("b", "b.txt", "inner"));
    let declared = |parameters| post(&format!("multipart/form-data; {parameters}"), body());
    compare(declared("boundary=a"), declared("boundary=b"), &["body"]).await;
    compare(declared("boundary=c; boundary=a"), declared("boundary=c; boundary=b"), &["media_type"]).await;
    let encoded = |parameters| with_header(declared(parameters), "content-encoding", "gzip");
    compare(encoded("boundary=a"), encoded("boundary=b"), &["media_type"]).await;
}

#[tokio::test]
async fn handler_gets_the_body_as_it_was_sent_however_it_was_cut() {
    for layering in both!() {
        let shop = Shop::selling(any(async |body: Bytes| body), layering);
        let (feed, body) = Feed::new();
        ["{ \"b\"", "", ": 1.50, ", "\"a\": 2 }"].into_iter().for_each(|piece| feed.send(piece));
        drop(feed);
        let id = identifier();
        let first = shop.order_as(&id, post(JSON, body)).await;
        assert_eq!(first.body(), r#"{ "b": 1.50, "a": 2 }"#);
        assert_replays(&shop.order_as(&id, post(JSON, r#"{"a":2,"b":1.50}"#)).await, &first);
    }
}
