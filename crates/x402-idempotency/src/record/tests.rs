use std::time::Duration;

use http::StatusCode;
use serde_json::json;

use super::{purchase::*, transitions::*};
use crate::{
    base::Version,
    protocol::{Receipt, ReceiptHeader},
    store::ResponseWrite,
};

const LEASE: Duration = Duration::from_secs(15);
const GUARDED: RetryOptions = RetryOptions { guarded: true, rerun_when_gone: false, rerun_server_errors: false };
const PAYMENT: &str =
    r#"{"x402Version":1,"scheme":"exact","network":"solana","payload":{"transaction":"AQID"}}"#;

fn running() -> Record {
    Record {
        fingerprint: postcard::from_bytes(&[0]).unwrap(),
        namespace: String::new(),
        claimed_at: Duration::ZERO,
        lease: Some(LEASE),
        retention: Retention { record: LEASE * 100, response: LEASE * 10 },
        payer: None,
        settled_first: false,
        proof_terms: None,
        state: State::Running,
    }
}

fn settling() -> Record {
    let mut record = running();
    record.pin(Source::Payment(PAYMENT.into()));
    record
}

fn paid(delivery: Option<Delivery>) -> Record {
    let mut record = settling();
    let payment = record.payment().unwrap();
    record.settle(ReceiptHeader::new(&Receipt::proven("0x1", "solana", None), true), payment);
    delivery.inspect(|delivery| record.finish(*delivery));
    record
}

#[test]
fn a_live_lease_is_waited_for_in_every_state() {
    for record in [running(), settling(), paid(None)] {
        for retry in [RetryOptions::default(), GUARDED] {
            assert_eq!(
                record.step(LEASE - Duration::from_nanos(1), Some(StatusCode::OK), retry),
                Step::Wait
            );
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
    let apply_settle_answer = |mut record: Record, answer| record.apply_settle_answer(Some(Receipt::new(answer)));
    let refusal = |reason: &str| json!({ "success": false, "errorReason": reason, "transaction": "" });
    for reason in [
        "insufficient_funds",
        "invalid_exact_evm_payload_signature",
        "permit2_deadline_expired",
        "invalid_payment_expired",
    ] {
        assert_eq!(apply_settle_answer(settling(), refusal(reason)), Settlement::Refused, "{reason}");
        let mut twice = settling();
        twice.present_again();
        assert_eq!(apply_settle_answer(twice, refusal(reason)), Settlement::Unknown);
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
        assert_eq!(apply_settle_answer(settling(), refusal(reason)), Settlement::Unknown, "{reason}");
    }
    for answer in [
        json!({ "success": false, "errorReason": "insufficient_funds", "transaction": "0x1" }),
        json!({ "errorReason": "insufficient_funds" }),
        json!({ "success": "true" }),
        json!([true]),
    ] {
        assert_eq!(apply_settle_answer(settling(), answer), Settlement::Unknown);
    }
}

#[test]
fn a_late_owner_overwrites_only_what_it_knows_better() {
    let overwrite = Late::Overwrite { free_runs: 0 };
    let mut other = running();
    other.pin(Source::Payment(PAYMENT.replace("AQID", "BAUG").into()));
    for (theirs, with_response, without) in [
        (running(), Late::Orphan, Late::Orphan),
        (other, Late::Orphan, Late::Orphan),
        (settling(), overwrite, overwrite),
        (paid(Some(Delivery::Owed)), overwrite, overwrite),
        (paid(None), overwrite, Late::Yield),
        (paid(Some(Delivery::NotKept)), overwrite, Late::Yield),
        (paid(Some(Delivery::Stored)), Late::Yield, Late::Yield),
    ] {
        let late = |delivery| Record::late(paid(Some(delivery)).paid().unwrap(), &theirs, Duration::ZERO);
        assert_eq!((late(Delivery::Stored), late(Delivery::Owed)), (with_response, without));
    }
}

#[test]
fn an_unresolved_record_never_expires() {
    let expiry = |record: Record| {
        let write = record.to_write(Version::random(), ResponseWrite::Keep, false);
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
    record.settle(ReceiptHeader::new(&long, false), [0; 32]);
    assert_eq!(
        record.paid().unwrap().receipt.decode(),
        Some(Receipt::proven("0x1", "solana", Some("payer")))
    );
}
