//! What a retry gets, rule by rule.

use std::time::Duration;

use http::StatusCode;

use super::{
    delivery::{Sending, Showing},
    record::{Delivery, Record},
    retry::{Step::*, *},
    tests::{BUYER, LEASE, guarded, paid, run_free, running, settling, unproven},
};

const WINDOW: Duration = Duration::from_secs(15 * 60);
const GOODS: Stored =
    Stored { status: StatusCode::OK, fit: Fit::Same, lost_cookie: false, is_outdated: false };
const SAME: Retry = Retry { stored: Some(GOODS), ..BUYER };
const OTHER: Retry =
    Retry { is_same_caller: false, stored: Some(Stored { fit: Fit::OtherCaller, ..GOODS }), ..BUYER };
const ALIKE: HandOver = HandOver {
    prices: Some((1000, 1000)),
    has_other_recipient: false,
    showings: 0,
    idle: Duration::ZERO,
    window: WINDOW,
};
const WITH_RECEIPT: Step = Conflict { shows_receipt: true };
const NO_RECEIPT: Step = Conflict { shows_receipt: false };

fn owed() -> Record {
    paid(Some(Delivery::Owed))
}

fn delivered() -> Record {
    paid(Some(Delivery::Stored))
}

fn step(record: &Record, retry: Retry) -> Step {
    record.step(LEASE, &retry, &guarded())
}

fn plain_step(record: &Record, retry: Retry) -> Step {
    record.step(LEASE, &retry, &RetryOptions::default())
}

fn handing_over(hand_over: HandOver, retry: Retry) -> Retry {
    Retry { asker: Asker::HandOver(hand_over), ..retry }
}

fn finding(stored: Stored) -> Retry {
    Retry { stored: Some(stored), ..BUYER }
}

#[test]
fn a_live_lease_is_waited_for_in_every_state() {
    for record in [running(), settling(), paid(None)] {
        for options in [RetryOptions::default(), guarded()] {
            assert_eq!(record.step(LEASE - Duration::from_nanos(1), &SAME, &options), Wait);
        }
    }
}

#[test]
fn a_stored_response_is_only_for_the_caller_that_it_was_made_for() {
    let other_variant = finding(Stored { fit: Fit::OtherVariant, ..GOODS });
    let left_over = Retry { is_same_caller: true, ..OTHER };
    let served_to_another = Retry { is_same_caller: false, ..SAME };
    // Guarded and owed, guarded and delivered, plain and delivered, and plain with no receipt.
    for (retry, expected) in [
        (SAME, [Replay, Replay, Replay, Replay]),
        (BUYER, [RunFree, Gone, Gone, Hold]),
        (OTHER, [RunFree, WITH_RECEIPT, WITH_RECEIPT, WITH_RECEIPT]),
        (other_variant, [RunFree, WITH_RECEIPT, WITH_RECEIPT, WITH_RECEIPT]),
        (left_over, [RunFree, Gone, Gone, Hold]),
        (served_to_another, [Replay, WITH_RECEIPT, WITH_RECEIPT, WITH_RECEIPT]),
    ] {
        let steps = [
            step(&owed(), retry),
            step(&delivered(), retry),
            plain_step(&delivered(), retry),
            plain_step(&unproven(), retry),
        ];
        assert_eq!(steps, expected, "{retry:?}");
    }
    assert_eq!([BUYER, OTHER].map(|retry| plain_step(&owed(), retry)), [Gone, WITH_RECEIPT]);
}

#[test]
fn an_undelivered_response_that_is_not_the_goods_gives_way_to_a_free_run() {
    let of_status = |status| Stored { status: StatusCode::from_u16(status).unwrap(), ..GOODS };
    // Owed and named, owed in a hand-over, delivered and named, and on a plain route.
    for (stored, expected) in [
        (GOODS, [Replay, Replay, Replay, Replay]),
        (Stored { lost_cookie: true, ..GOODS }, [RunFree, RunFree, Replay, Replay]),
        (Stored { is_outdated: true, ..GOODS }, [Replay, RunFree, Replay, Replay]),
        (of_status(404), [Replay, RunFree, Replay, Replay]),
        (of_status(500), [RunFree, RunFree, RunFree, Replay]),
        (of_status(402), [RunFree, RunFree, RunFree, Gone]),
    ] {
        let retry = finding(stored);
        let steps = [
            step(&owed(), retry),
            step(&owed(), handing_over(ALIKE, retry)),
            step(&delivered(), retry),
            plain_step(&delivered(), retry),
        ];
        assert_eq!(steps, expected, "{stored:?}");
    }
}

#[test]
fn nobody_gets_a_free_run_while_a_response_is_on_its_way() {
    let mut sending = owed();
    sending.begin_sending([0; 16], LEASE * 2);
    let stranger = Retry { asker: Asker::Stranger, ..SAME };
    assert_eq!(
        [SAME, OTHER, stranger].map(|retry| step(&sending, retry)),
        [Replay, AwaitDelivery, AwaitDelivery]
    );
    assert_eq!(sending.step(LEASE * 2, &OTHER, &guarded()), RunFree);
    let sender = sending.clone();
    sending.note_sending(Sending { showing: Showing::Part, is_stored: true, offers_rerun: true });
    let steps = |record: &Record| [LEASE / 4, LEASE / 2].map(|age| record.step(age, &OTHER, &guarded()));
    assert_eq!(steps(&sending), [AwaitDelivery, RunFree]);
    assert!(sending.go_on_sending(&sender, LEASE / 4));
    assert_eq!(steps(&sending), [AwaitDelivery, AwaitDelivery]);
    sending.begin_sending([1; 16], LEASE);
    assert!(!sending.go_on_sending(&sender, LEASE / 4));
}

#[test]
fn a_hand_over_is_served_up_to_a_tenth_dearer_and_at_another_recipient_for_the_same_caller() {
    let at = |price| HandOver { prices: Some((1000, price)), ..ALIKE };
    // For the same caller, and for another.
    for (hand_over, expected) in [
        (at(1), [Replay, RunFree]),
        (at(1100), [Replay, RunFree]),
        (at(1101), [TurnAway, TurnAway]),
        (at(u128::MAX), [TurnAway, TurnAway]),
        (HandOver { prices: None, ..ALIKE }, [Replay, RunFree]),
        (HandOver { has_other_recipient: true, ..ALIKE }, [Replay, TurnAway]),
        (HandOver { showings: 3, ..ALIKE }, [TurnAway, TurnAway]),
    ] {
        let retries = [SAME, OTHER].map(|retry| handing_over(hand_over, retry));
        assert_eq!(retries.map(|retry| step(&owed(), retry)), expected, "{hand_over:?}");
        assert_eq!(retries.map(|retry| step(&delivered(), retry)), [PassOver; 2]);
        // A payment is not presented for goods that would then be withheld.
        assert_eq!(
            retries.map(|retry| step(&settling(), retry)),
            expected.map(|it| Recover { may_present: it != TurnAway })
        );
    }
}

#[test]
fn a_hand_overs_time_runs_from_the_payment_or_the_latest_try_and_never_while_unresolved() {
    let (just_under, week) = (WINDOW - Duration::from_secs(1), Duration::from_secs(7 * 24 * 3600));
    for (record, age, idle, expected) in [
        (settling(), week, week, Recover { may_present: true }),
        (owed(), just_under, week, Replay),
        (owed(), week, just_under, Replay),
        (owed(), WINDOW, WINDOW, PassOver),
    ] {
        assert_eq!(record.step(age, &handing_over(HandOver { idle, ..ALIKE }, SAME), &guarded()), expected);
        assert_eq!(record.awaits_hand_over(age, idle, WINDOW), expected != PassOver);
    }
}

#[test]
fn only_its_buyer_gets_what_was_delivered_and_a_stranger_never_gets_stored_bytes() {
    let askers =
        [Asker::Buyer, Asker::HandOver(ALIKE), Asker::Stranger, Asker::OtherSignature, Asker::GuessableName];
    let changed = |change: fn(&mut Record)| {
        let mut record = owed();
        change(&mut record);
        record
    };
    let unstored = changed(|it| {
        it.note_sending(Sending { showing: Showing::Whole, is_stored: false, offers_rerun: true });
    });
    let mut on_second_chance = unstored.clone();
    on_second_chance.start_free_run().unwrap();
    let used_up = changed(|it| (0..3).for_each(|_| run_free(it, Showing::Part, false)));
    let recover = |may_present| Recover { may_present };
    for (record, retry, expected) in [
        (settling(), BUYER, [true, true, true, false, false].map(recover)),
        (owed(), SAME, [Replay, Replay, RunOnce, Gone, Deny]),
        (owed(), BUYER, [RunFree, RunFree, RunOnce, Gone, Deny]),
        (changed(Record::note_resent), SAME, [Replay, Replay, Gone, Gone, Deny]),
        (delivered(), SAME, [Replay, PassOver, Gone, Gone, Deny]),
        (unstored, BUYER, [RunFree, PassOver, Gone, Gone, Deny]),
        (on_second_chance, BUYER, [RunFree, PassOver, Gone, Gone, Deny]),
        (used_up, BUYER, [Gone, TurnAway, Gone, Gone, Deny]),
        (changed(Record::erase), SAME, [Gone, TurnAway, Gone, Gone, Deny]),
        (changed(Record::mark_refunded), SAME, [Gone, PassOver, Gone, Gone, Deny]),
    ] {
        assert_eq!(askers.map(|asker| step(&record, Retry { asker, ..retry })), expected);
    }
}

#[test]
fn a_conflict_has_the_receipt_only_for_the_buyer_of_the_same_goods() {
    for (asker, differs, expected) in [
        (Asker::Buyer, Differs::Terms, WITH_RECEIPT),
        (Asker::Buyer, Differs::Goods, NO_RECEIPT),
        (Asker::Buyer, Differs::Payer, NO_RECEIPT),
        (Asker::GuessableName, Differs::Terms, NO_RECEIPT),
        (Asker::Stranger, Differs::Terms, NO_RECEIPT),
    ] {
        let retry = Retry { asker, differs, ..SAME };
        assert_eq!([step(&owed(), retry), plain_step(&delivered(), retry)], [expected; 2]);
        assert_eq!(step(&settling(), retry), Recover { may_present: false });
    }
    assert_eq!(step(&owed(), Retry { differs: Differs::Goods, ..handing_over(ALIKE, SAME) }), PassOver);
}

#[test]
fn a_free_run_that_refuses_its_caller_is_not_the_purchases_answer() {
    let settled_first =
        super::tests::pinned_by_guard(r#"{"x402Version":1,"scheme":"s","network":"n","payload":{}}"#, "{}");
    // Where the paywall settles last, then first, and first for another caller.
    for (status, expected) in [
        (200, [true; 3]),
        (303, [true; 3]),
        (404, [false, true, false]),
        (401, [false; 3]),
        (403, [false; 3]),
        (500, [false; 3]),
    ] {
        let status = StatusCode::from_u16(status).unwrap();
        let cases = [(&owed(), true), (&settled_first, true), (&settled_first, false)];
        assert_eq!(
            cases.map(|(record, is_same)| record.accepts_free_run(status, is_same)),
            expected,
            "{status}"
        );
    }
}
