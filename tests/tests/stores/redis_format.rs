//! The Redis layout is a stored format. These bytes must open for ever: add cases, and change none.

use std::time::{Duration, SystemTime};

use e2e::{process::eventually, servers::Redis};
use redis::Commands;
use x402_idempotency::store::{Fetch, Key, ResponseWrite, Store, Version, Write};

use crate::support::{HOUR, fill, record, redis_store, response};

const KEY: Key = Key::from_bytes(*b"Kkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkk");
const VERSION: Version = Version::from_bytes(*b"vvvvvvvvvvvvvvvv");
const RECORD: &str = "x402:{4b}rKkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkk";
const RESPONSE: &str = "x402:{4b}bKkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkk";
const INDEX: &str = "x402:{4b}open";
const MARKER: &str = "x402:{00}since";
/// Given an hour.
const EXPIRING: &[u8] = b"\x01vvvvvvvvvvvvvvvverecord\0\0\0\0\0\x36\xee\x80";
/// Written 1,700,000,000 seconds after 1970.
const OPEN: &[u8] = b"\x01vvvvvvvvvvvvvvvvorecord\0\0\x01\x8b\xcf\xe5\x68\x00";
const LASTING: &[u8] = b"\x01vvvvvvvvvvvvvvvvlrecord\0\0\x01\x8b\xcf\xe5\x68\x00";

#[tokio::test]
#[ignore = "needs Redis"]
async fn format_1_opens() {
    let server = Redis::start();
    let mut raw = server.connection().unwrap();
    let since_then = SystemTime::UNIX_EPOCH.elapsed().unwrap() - Duration::from_secs(1_700_000_000);
    let is_about = |age: Duration, expected: Duration| age.abs_diff(expected) < Duration::from_secs(120);
    raw.set::<_, _, ()>(MARKER, "1700000000000").unwrap();
    raw.set::<_, _, ()>(RESPONSE, "answer").unwrap();
    raw.zadd::<_, _, _, ()>(INDEX, &KEY.as_bytes()[..], 0).unwrap();
    let store = redis_store(&server.url()).await;
    assert!(is_about(store.age().await.unwrap(), since_then));
    assert_eq!(store.list_open(None, 10).await.unwrap(), [KEY]);

    for (value, age) in [(EXPIRING, HOUR * 3 / 4), (LASTING, since_then), (OPEN, since_then)] {
        raw.set::<_, _, ()>(RECORD, value).unwrap();
        if value == EXPIRING {
            raw.expire::<_, ()>(RECORD, 900).unwrap();
        }
        for entry in [store.get(&KEY, Fetch::WithResponse).await, store.insert(&KEY, record("retry")).await] {
            let entry = entry.unwrap().unwrap();
            assert_eq!((entry.version(), &entry.record()[..]), (VERSION, &b"record"[..]));
            assert_eq!(entry.response().unwrap(), "answer");
            assert!(is_about(entry.age(), age), "{entry:?}");
        }
    }
    assert!(store.swap(&KEY, VERSION, record("closed")).await.unwrap());
    assert_eq!(store.list_open(None, 10).await.unwrap(), []);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn writes_are_in_format_1() {
    let server = Redis::start();
    let (store, mut raw) = (redis_store(&server.url()).await, server.connection().unwrap());
    let write = Write::new(VERSION, "record".into()).with_response(response("answer", HOUR * 2));
    for (write, expected, others) in [
        (write.clone().with_ttl(HOUR), EXPIRING, vec![RESPONSE]),
        (write.clone(), &LASTING[..24], vec![RESPONSE]),
        (write.open(), &OPEN[..24], vec![RESPONSE, INDEX]),
    ] {
        store.insert(&KEY, write.clone()).await.unwrap();
        let value: Vec<u8> = raw.get(RECORD).unwrap();
        assert!(value.starts_with(expected) && value.len() == 32, "{value:?}");
        assert_eq!(raw.get::<_, String>(RESPONSE).unwrap(), "answer");
        assert_eq!(raw.ttl::<_, i64>(RECORD).unwrap() == -1, write.ttl().is_none());
        let mut names: Vec<String> = raw.keys("*").unwrap();
        names.sort();
        assert_eq!(names, [vec![MARKER], others, vec![RECORD]].concat());
        assert!(store.remove(&KEY, VERSION).await.unwrap());
        assert_eq!(server.run::<usize>("DBSIZE"), 1);
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn unknown_value_is_an_error_and_is_never_overwritten() {
    let server = Redis::start();
    let (store, mut raw) = (redis_store(&server.url()).await, server.connection().unwrap());
    let later_format = [b"\x02", &OPEN[1..]].concat();
    for value in [Some(&later_format[..]), Some(b""), Some(b"\x01short"), None] {
        raw.del::<_, ()>(RECORD).unwrap();
        match value {
            Some(value) => raw.set::<_, _, ()>(RECORD, value).unwrap(),
            None => raw.lpush::<_, _, ()>(RECORD, "another type").unwrap(),
        }
        let before: Vec<u8> = server.run(&format!("DUMP {RECORD}"));
        assert!(store.get(&KEY, Fetch::Record).await.is_err());
        assert!(store.insert(&KEY, record("new")).await.is_err());
        assert!(!store.swap(&KEY, VERSION, record("new")).await.unwrap_or(false));
        assert!(!store.remove(&KEY, VERSION).await.unwrap_or(false));
        assert_eq!(server.run::<Vec<u8>>(&format!("DUMP {RECORD}")), before);
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn expired_records_leave_no_key_behind() {
    let server = Redis::start();
    let store = redis_store(&server.url()).await;
    let brief = Duration::from_millis(50);
    fill(&store, 5, || record("brief").with_ttl(brief).with_response(response("answer", HOUR))).await;
    let open = record("open").open().with_response(response("staged", HOUR));
    store.insert(&KEY, open.clone()).await.unwrap();
    let closing = record("brief").with_ttl(brief).with_response(ResponseWrite::Keep);
    assert!(store.swap(&KEY, open.version(), closing).await.unwrap());
    eventually("only the marker to be left", async || (server.run::<usize>("DBSIZE") == 1).then_some(()))
        .await;
}
