use std::time::Duration;

use http::StatusCode;
use serde_json::json;

use super::{
    delivery::*, fingerprint::Fingerprint, problem::Charged, record::*, retry::*, standing::*, transitions::*,
};
use crate::{
    base::Version,
    payment::Protocol,
    x402::{Payload, Receipt, ReceiptHeader},
};

pub(super) const LEASE: Duration = Duration::from_secs(15);
pub(super) const BUYER: Retry =
    Retry { asker: Asker::Buyer, differs: Differs::Nothing, is_same_caller: true, stored: None };
const PAYMENT: &str =
    r#"{"x402Version":1,"scheme":"exact","network":"solana","payload":{"transaction":"AQID"}}"#;

pub(super) fn guarded() -> RetryOptions {
    RetryOptions { guarded: true, pauses: [1, 60].map(Duration::from_secs), ..RetryOptions::default() }
}

pub(super) fn running() -> Record {
    let retention = Retention { record: LEASE * 100, response: LEASE * 10 };
    Record::claim(
        Kind::Identified,
        Fingerprint(Vec::new()),
        [0; 16],
        String::new(),
        Duration::ZERO,
        LEASE,
        retention,
    )
}

pub(crate) fn pinned_plain(payment: &str) -> Record {
    let mut record = running();
    record.pin_payment(&Payload::parse(payment).unwrap().payment()).unwrap();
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

pub(super) fn settling() -> Record {
    pinned_plain(PAYMENT)
}

pub(super) fn unproven() -> Record {
    let mut record = settling();
    record.serve_unproven().unwrap();
    record
}

pub(super) fn paid(delivery: Option<Delivery>) -> Record {
    let mut record = settling();
    let payment = record.payment().unwrap();
    record.settle(
        ReceiptHeader::new(&Receipt::proven("0x1", "solana", None), Protocol::X402V1),
        payment,
        None,
    );
    if let Some(delivery) = delivery {
        record.set_delivery(delivery).unwrap();
        record.set_lease(None);
    }
    record
}

#[test]
fn a_transition_from_the_wrong_state_is_an_error_and_changes_nothing() {
    type Transition = fn(&mut Record) -> Result<(), WrongState>;
    // From: running, settling, unproven, paid.
    let table: [(Transition, [bool; 4]); 7] = [
        (
            |record| record.pin_payment(&Payload::parse(PAYMENT).unwrap().payment()),
            [true, false, false, false],
        ),
        (|record| record.pin_request(presentation(PAYMENT, "{}")), [true, false, false, false]),
        (Record::present_again, [false, true, false, false]),
        (|record| record.apply_settle_answer(Receipt::new(json!({}))).map(drop), [false, true, false, false]),
        (Record::serve_unproven, [false, true, false, false]),
        (Record::start_free_run, [false, false, false, true]),
        (|record| record.set_delivery(Delivery::Stored), [false, false, true, true]),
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
    use Late::*;
    let other = pinned_plain(&PAYMENT.replace("AQID", "BAUG"));
    // Ours: with a response to store, with none, and with news of a delivery.
    for (theirs, has_response, expected) in [
        (running(), false, [Orphan; 3]),
        (other, false, [Orphan; 3]),
        (settling(), true, [Overwrite; 3]),
        (paid(Some(Delivery::Owed)), false, [Overwrite; 3]),
        (paid(Some(Delivery::Owed)), true, [Yield, Yield, Overwrite]),
        (paid(None), false, [Overwrite, Yield, Yield]),
        (paid(Some(Delivery::NotKept)), false, [Overwrite, Yield, Yield]),
        (paid(Some(Delivery::Stored)), true, [Yield; 3]),
        (paid(Some(Delivery::Stored)), false, [Yield; 3]),
    ] {
        let theirs = Successor { record: &theirs, age: Duration::ZERO, has_response };
        let ours = [(Delivery::Owed, true), (Delivery::Owed, false), (Delivery::Stored, false)];
        assert_eq!(ours.map(|(delivery, has)| paid(Some(delivery)).reconcile(has, &theirs)), expected);
    }
}

pub(super) fn run_free(record: &mut Record, showing: Showing, is_stored: bool) {
    record.start_free_run().unwrap();
    record.accept_free_run();
    record.note_sending(Sending { showing, is_stored, offers_rerun: true });
    *record = Record::decode(&record.encode()).unwrap();
}

#[test]
fn a_free_run_that_shows_nothing_is_given_back_and_the_pause_doubles_to_a_minute() {
    let mut record = paid(Some(Delivery::Owed));
    for run in 0..300 {
        run_free(&mut record, Showing::Nothing, false);
        let pause = Duration::from_secs(60.min(1 << run.min(6)));
        assert_eq!(
            [Duration::ZERO, pause].map(|age| record.step(age, &BUYER, &guarded())),
            [Step::Pause(pause), Step::RunFree]
        );
    }
    for next in [Step::RunFree, Step::RunFree, Step::Gone] {
        run_free(&mut record, Showing::Part, false);
        assert_eq!(record.step(Duration::ZERO, &BUYER, &guarded()), next);
    }
}

#[test]
fn a_stored_free_run_counts_when_it_is_first_shown() {
    let mut record = paid(Some(Delivery::Owed));
    (0..5).for_each(|_| run_free(&mut record, Showing::Nothing, true));
    let shown = Sending { showing: Showing::Part, is_stored: true, offers_rerun: true };
    assert_eq!([record.note_sending(shown), record.note_sending(shown)], [true, false]);
    assert_eq!(record.paid().unwrap().runs.shown, 1);
}

#[test]
fn free_runs_that_are_stored_and_never_seen_come_ever_more_slowly() {
    let mut record = paid(Some(Delivery::Owed));
    (0..5).for_each(|_| run_free(&mut record, Showing::Nothing, true));
    assert_eq!(record.pause(&guarded()), Duration::from_secs(8));
}

#[test]
fn a_run_that_died_before_it_showed_anything_is_not_counted() {
    let mut record = paid(Some(Delivery::Owed));
    (0..5).for_each(|_| record.start_free_run().unwrap());
    assert_eq!(record.step(Duration::ZERO, &BUYER, &guarded()), Step::RunFree);
}

#[test]
fn an_unstored_response_has_one_second_chance_for_a_while() {
    let (mut record, window) = (paid(Some(Delivery::Owed)), guarded().rerun_unstored_within);
    record.note_sending(Sending { showing: Showing::Whole, is_stored: false, offers_rerun: true });
    assert_eq!(
        [window / 2, window].map(|age| record.step(age, &BUYER, &guarded())),
        [Step::RunFree, Step::Gone]
    );
    run_free(&mut record, Showing::Whole, false);
    assert_eq!(record.step(Duration::ZERO, &BUYER, &guarded()), Step::Gone);
}

#[test]
fn a_paid_record_stays_open_until_the_ledger_has_all_that_it_knows() {
    type Change = fn(&mut Record);
    let steps: [(Change, bool); 9] = [
        (|_| {}, false),
        (|record| record.open_books(Origin::default()), true),
        (Record::note_booked, false),
        (|record| record.note_status(StatusCode::OK), true),
        (Record::note_booked, false),
        (|record| record.set_delivery(Delivery::Stored).unwrap(), true),
        (Record::note_booked, false),
        // A later run does not change what was delivered.
        (|record| record.note_status(StatusCode::NOT_FOUND), false),
        (Record::erase, false),
    ];
    let mut record = paid(None);
    for (step, (change, is_due)) in steps.into_iter().enumerate() {
        change(&mut record);
        assert_eq!((record.is_due(), record.lifetime().is_none()), (is_due, is_due), "step {step}");
    }
    for mut unpaid in [running(), settling(), unproven()] {
        unpaid.open_books(Origin::default());
        assert!(!unpaid.is_due());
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
    let long = Receipt::proven("0x1", "solana", Some("payer")).with_amount(Some(&"x".repeat(10_000)));
    record.settle(ReceiptHeader::new(&long, Protocol::X402V2), [0; 32], None);
    assert_eq!(record.receipt().unwrap().decode(), Some(Receipt::proven("0x1", "solana", Some("payer"))));
}
