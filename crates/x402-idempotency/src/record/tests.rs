use std::time::Duration;

use http::StatusCode;
use serde_json::json;

use super::{purchase::*, retry::*, standing::*, transitions::*};
use crate::{
    base::Version,
    fingerprint::Fingerprint,
    protocol::{Payment, Receipt, ReceiptHeader},
};

const LEASE: Duration = Duration::from_secs(15);
const GUARDED: RetryOptions =
    RetryOptions { guarded: true, rerun_when_gone: false, rerun_server_errors: false };
const PAYMENT: &str =
    r#"{"x402Version":1,"scheme":"exact","network":"solana","payload":{"transaction":"AQID"}}"#;

fn running() -> Record {
    let retention = Retention { record: LEASE * 100, response: LEASE * 10 };
    Record::claim(Fingerprint(Vec::new()), String::new(), Duration::ZERO, LEASE, retention)
}

pub(crate) fn pinned_plain(payment: &str) -> Record {
    let mut record = running();
    record.pin_payment(&Payment::parse(payment).unwrap()).unwrap();
    record
}

pub(crate) fn pinned_by_guard(payment: &str, terms: &str) -> Record {
    let mut record = running();
    record.pin_request(presentation(payment, terms)).unwrap();
    record
}

fn presentation(payment: &str, terms: &str) -> Presentation {
    let request = format!(r#"{{"paymentPayload":{payment},"paymentRequirements":{terms}}}"#);
    Presentation { request, payer: Some("payer".into()), settled_first: true, proof_terms: None }
}

fn settling() -> Record {
    pinned_plain(PAYMENT)
}

fn unproven() -> Record {
    let mut record = settling();
    record.serve_unproven().unwrap();
    record
}

fn paid(delivery: Option<Delivery>) -> Record {
    let mut record = settling();
    let payment = record.payment().unwrap();
    record.settle(ReceiptHeader::new(&Receipt::proven("0x1", "solana", None), true), payment, None);
    delivery.inspect(|delivery| record.finish(*delivery).unwrap());
    record
}

#[test]
fn a_transition_from_the_wrong_state_is_an_error_and_changes_nothing() {
    type Transition = fn(&mut Record) -> Result<(), WrongState>;
    // From: running, settling, unproven, paid.
    let table: [(Transition, [bool; 4]); 7] = [
        (|record| record.pin_payment(&Payment::parse(PAYMENT).unwrap()), [true, false, false, false]),
        (|record| record.pin_request(presentation(PAYMENT, "{}")), [true, false, false, false]),
        (Record::present_again, [false, true, false, false]),
        (|record| record.apply_settle_answer(Receipt::new(json!({}))).map(drop), [false, true, false, false]),
        (Record::serve_unproven, [false, true, false, false]),
        (Record::start_free_run, [false, false, false, true]),
        (|record| record.finish(Delivery::Stored), [false, false, true, true]),
    ];
    for (row, (transition, allowed)) in table.into_iter().enumerate() {
        for (mut record, allowed) in [running(), settling(), unproven(), paid(None)].into_iter().zip(allowed)
        {
            let before = record.encode();
            assert_eq!(transition(&mut record).is_ok(), allowed, "row {row}");
            assert!(allowed || record.encode() == before, "row {row}");
        }
    }
}

#[test]
fn a_purchase_stands_by_its_state_and_its_lease() {
    for (record, live, lapsed, charged) in [
        (running(), Standing::InProgress, Standing::InProgress, Charged::Unknown),
        (settling(), Standing::InProgress, Standing::Unresolved, Charged::Unknown),
        (unproven(), Standing::InProgress, Standing::Unproven, Charged::Unknown),
        (paid(None), Standing::Settled, Standing::Settled, Charged::Settled),
    ] {
        assert_eq!(
            (record.standing(Duration::ZERO), record.standing(LEASE), record.charged()),
            (live, lapsed, charged)
        );
    }
}

#[test]
fn a_live_lease_is_waited_for_in_every_state() {
    for record in [running(), settling(), paid(None)] {
        for retry in [RetryOptions::default(), GUARDED] {
            assert_eq!(record.step(LEASE - Duration::from_nanos(1), Some(StatusCode::OK), retry), Step::Wait);
        }
    }
}

#[test]
fn a_lapsed_lease_leads_to_the_step_of_its_state() {
    let ok = Some(StatusCode::OK);
    for (record, saved, plain, guarded) in [
        (settling(), ok, Step::Hold, Step::Recover),
        (paid(None), ok, Step::Replay, Step::Replay),
        (paid(None), None, Step::Gone, Step::RunFree),
        (paid(Some(Delivery::Stored)), Some(StatusCode::BAD_GATEWAY), Step::Replay, Step::Replay),
        (paid(Some(Delivery::Stored)), None, Step::Gone, Step::Gone),
        (paid(Some(Delivery::NotKept)), None, Step::Gone, Step::Gone),
    ] {
        assert_eq!(
            [RetryOptions::default(), GUARDED].map(|retry| record.step(LEASE, saved, retry)),
            [plain, guarded]
        );
    }
}

#[test]
fn only_a_listed_refusal_of_a_first_presentation_with_no_hash_is_definite() {
    let answered = |mut record: Record, answer| record.apply_settle_answer(Receipt::new(answer)).unwrap();
    let refusal = |reason: &str| json!({ "success": false, "errorReason": reason, "transaction": "" });
    for reason in [
        "insufficient_funds",
        "invalid_exact_evm_payload_signature",
        "permit2_deadline_expired",
        "invalid_payment_expired",
    ] {
        assert_eq!(answered(settling(), refusal(reason)), Settlement::Refused, "{reason}");
        let mut twice = settling();
        twice.present_again().unwrap();
        assert_eq!(answered(twice, refusal(reason)), Settlement::Unknown);
    }
    for reason in [
        "settlement_pending",
        "unexpected_settle_error",
        "invalid_transaction_state",
        "invalid_payload",
        "invalid_exact_evm_transaction_failed",
        "invalid_exact_evm_transaction_simulation_failed",
        "invalid_exact_evm_nonce_already_used",
        "permit2_invalid_nonce",
        "duplicate_settlement",
        "transaction_simulation",
        "insufficient_funds, perhaps",
        "",
    ] {
        assert_eq!(answered(settling(), refusal(reason)), Settlement::Unknown, "{reason}");
    }
    for answer in [
        json!({ "success": false, "errorReason": "insufficient_funds", "transaction": "0x1" }),
        json!({ "errorReason": "insufficient_funds" }),
        json!({ "success": "true" }),
        json!([true]),
    ] {
        assert_eq!(answered(settling(), answer), Settlement::Unknown);
    }
}

#[test]
fn a_late_owner_overwrites_only_what_it_knows_better() {
    let overwrite = Late::Overwrite;
    let other = pinned_plain(&PAYMENT.replace("AQID", "BAUG"));
    for (theirs, with_response, without) in [
        (running(), Late::Orphan, Late::Orphan),
        (other, Late::Orphan, Late::Orphan),
        (settling(), overwrite, overwrite),
        (paid(Some(Delivery::Owed)), overwrite, overwrite),
        (paid(None), overwrite, Late::Yield),
        (paid(Some(Delivery::NotKept)), overwrite, Late::Yield),
        (paid(Some(Delivery::Stored)), Late::Yield, Late::Yield),
    ] {
        let late = |delivery| paid(Some(delivery)).reconcile(&theirs, Duration::ZERO);
        assert_eq!((late(Delivery::Stored), late(Delivery::Owed)), (with_response, without));
    }
}

#[test]
fn an_unresolved_record_never_expires() {
    let expiry = |record: Record| {
        let write = record.to_write(Version::random(), None, false);
        (write.ttl(), write.is_open())
    };
    assert_eq!(expiry(running()), (Some(LEASE), false));
    assert_eq!(expiry(settling()), (None, true));
    assert_eq!(expiry(paid(Some(Delivery::Stored))), (Some(LEASE * 100), false));
}

#[test]
fn a_long_receipt_is_cut_down_to_its_proof() {
    let mut record = settling();
    let long = Receipt::proven("0x1", "solana", Some("payer")).with("logs", Some(&"x".repeat(10_000)));
    record.settle(ReceiptHeader::new(&long, false), [0; 32], None);
    assert_eq!(record.receipt().unwrap().decode(), Some(Receipt::proven("0x1", "solana", Some("payer"))));
}
