use reqwest::{Method, Request};

use super::*;
use crate::Error;

const NAME: &str = "order 7";
const LEASE: Duration = Duration::from_secs(15);
const ME: Holder = Holder([1; 16]);
const OTHER: Holder = Holder([2; 16]);

/// One line for each state: its name, and its bytes in hex. Every later release must read these.
const GOLDEN: &str = include_str!("version-1.txt");

fn payment(nonce: u8) -> Payment {
    Payment {
        v1: false,
        json: format!(r#"{{"nonce":{nonce}}}"#),
        asset: "0xa55e7".into(),
        holds_identifier: true,
        url: "https://seller.example/report/".parse().unwrap(),
        had_credentials: true,
        signed_at: 1_800_000_000,
        transaction: None,
    }
}

fn claimed() -> Record {
    let mut request = Request::new(Method::POST, "https://seller.example/report?day=1#top".parse().unwrap());
    request.headers_mut().insert("content-type", "text/plain".parse().unwrap());
    request.headers_mut().insert("range", "bytes=0-9".parse().unwrap());
    *request.body_mut() = Some("hello".into());
    let mut record = Record::new(NAME, Fingerprint::of(&request).unwrap());
    record.identifier = "pay_0123456789abcdef0123456789abcdef".into();
    assert!(record.take(ME, LEASE, Duration::ZERO).is_ok());
    record
}

fn signed() -> Record {
    let mut record = claimed();
    assert!(record.save(ME, &payment(1)));
    record
}

fn after(finding: Finding, pause: Option<Duration>) -> Record {
    let mut record = signed();
    assert!(record.learn(&payment(1), &finding) && record.give_back(ME, pause));
    record
}

fn every_state() -> [(&'static str, Record); 5] {
    [
        ("claimed", claimed()),
        ("signed", signed()),
        ("paused", after(Finding::Hint("0xfeed".into()), Some(Duration::from_millis(2500)))),
        ("settled", after(Finding::Settled(Some("0xbeef".into())), None)),
        ("not_settled", after(Finding::Never, None)),
    ]
}

#[test]
fn version_1_is_written_and_read_as_it_always_was() {
    let key = key(NAME).unwrap();
    let mut written = format!("key {key}\n");
    for (state, record) in every_state() {
        written += &format!("{state} {}\n", hex::encode(record.encode()));
    }
    assert!(written == GOLDEN, "the format changed:\n{written}");
    for (_, bytes) in GOLDEN.lines().skip(1).filter_map(|line| line.split_once(' ')) {
        let bytes = hex::decode(bytes).unwrap();
        assert_eq!(Record::decode(&key, &bytes).unwrap().encode(), bytes);
    }
}

#[test]
fn any_flipped_bit_or_cut_is_unreadable_and_never_foreign() {
    for (_, record) in every_state() {
        let bytes = record.encode();
        let cuts = (0..bytes.len()).map(|length| bytes[..length].to_vec());
        let flips = (0..bytes.len() * 8).map(|bit| {
            let mut bytes = bytes.clone();
            bytes[bit / 8] ^= 1 << (bit % 8);
            bytes
        });
        for damaged in cuts.chain(flips) {
            assert!(matches!(Record::decode(&key(NAME).unwrap(), &damaged), Err(Error::Unreadable { .. })));
            assert!(!is_foreign(&damaged));
        }
    }
}

#[test]
fn later_version_and_misplaced_record_are_unreadable() {
    let mut later = signed().encode();
    later.truncate(later.len() - 4);
    later[1] = 2;
    later.extend(crc32fast::hash(&later).to_be_bytes());
    assert!(Record::decode(&key(NAME).unwrap(), &later).is_err());
    assert!(Record::decode(&key("order 8").unwrap(), &signed().encode()).is_err());
}

#[test]
fn lease_blocks_others_until_it_lapses() {
    let mut record = claimed();
    assert!(matches!(record.take(OTHER, LEASE, LEASE / 2), Err(Blocked::Held)));
    assert!(record.take(OTHER, LEASE, LEASE).is_ok());
    assert!(!record.save(ME, &payment(1)));
    assert!(!record.give_back(ME, None));
    assert!(record.is_held_by(OTHER) && record.is_open());
}

#[test]
fn write_by_another_does_not_renew_the_lease() {
    let mut record = signed();
    record.age_lease(LEASE);
    assert!(record.take(OTHER, LEASE, Duration::ZERO).is_ok());
}

#[test]
fn saved_payment_is_never_replaced_without_proof() {
    let mut record = signed();
    assert!(!record.save(ME, &payment(2)));
    assert!(record.take(OTHER, LEASE, LEASE).is_ok());
    assert!(!record.save(OTHER, &payment(2)));
    assert!(record.give_back(OTHER, None));
    assert!(record.is_open() && record.payment().unwrap().is(&payment(1)));
}

#[test]
fn late_proof_about_an_earlier_payment_leaves_its_successor_alone() {
    let mut record = after(Finding::Never, None);
    assert!(record.take(OTHER, LEASE, Duration::ZERO).is_ok() && record.save(OTHER, &payment(2)));
    assert!(!record.learn(&payment(1), &Finding::Never));
    assert!(!record.learn(&payment(1), &Finding::Hint("0xfeed".into())));
    assert!(
        matches!(&record.state, State::Signed(held) if held.is(&payment(2)) && held.transaction.is_none())
    );
}

#[test]
fn settlement_counts_in_any_state_and_is_final() {
    for (_, mut record) in every_state() {
        record.learn(&payment(1), &Finding::Settled(None));
        assert!(!record.learn(&payment(1), &Finding::Never));
        assert!(record.take(OTHER, LEASE, LEASE).is_ok() && !record.save(OTHER, &payment(2)));
        assert!(matches!(record.state, State::Settled(_)));
    }
}
