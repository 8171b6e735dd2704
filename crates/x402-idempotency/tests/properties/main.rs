//! Seeded properties of the payment and credential parsers, the Solana parser, the fingerprint, the record codec, the search
//! in events and the reader of JSON-RPC.
//!
//! Each check makes its case from bytes, so that the fuzz targets in `tests/fuzz` run the same ones.
//! `PROPTEST_RNG_SEED` picks other cases.

mod checks;

use proptest::{
    collection::vec,
    prelude::any,
    test_runner::{Config, RngSeed, TestRunner},
};

fn holds(check: fn(&[u8])) {
    let mut config = Config { cases: 500, failure_persistence: None, ..Config::default() };
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(402);
    }
    let result = TestRunner::new(config).run(&vec(any::<u8>(), 0..600), |bytes| {
        check(&bytes);
        Ok(())
    });
    result.unwrap();
}

#[test]
fn any_payment_header_is_refused_or_read_as_the_paywall_reads_it() {
    holds(checks::payment::read_or_refused);
}

#[test]
fn respelled_payment_replays() {
    holds(checks::payment::respelling_replays);
}

#[test]
fn payment_is_read_as_loosely_as_a_paywall_reads_it() {
    holds(checks::payment::loose_spelling_is_read);
    holds(checks::calls::payment_is_read_in_any_form);
}

#[test]
fn duplicate_key_at_any_depth_is_refused() {
    holds(checks::payment::duplicate_key_is_refused);
}

#[test]
fn credential_is_refused_or_read_as_the_payment_that_it_stands_for() {
    holds(checks::credential::same_as_its_x402_payment);
    holds(checks::credential::read_or_refused);
}

#[test]
fn solana_message_is_read_as_it_was_built() {
    holds(checks::solana::read_as_built);
}

#[test]
fn damaged_solana_transaction_is_opaque_or_read_whole() {
    holds(checks::solana::opaque_or_whole);
}

#[test]
fn one_solana_message_buys_once_however_it_is_spelled() {
    holds(checks::solana::buys_once);
}

#[test]
fn respelled_request_replays_and_changed_one_conflicts() {
    holds(checks::fingerprint::matches_by_meaning);
}

#[test]
fn malformed_request_matches_itself_and_nothing_else() {
    holds(checks::fingerprint::raw_requests);
}

#[test]
fn any_response_replays_as_it_was_sent() {
    holds(checks::codec::round_trip);
}

#[test]
fn damaged_record_never_reaches_the_paywall() {
    holds(checks::codec::damage);
}

#[test]
fn events_resume_after_the_last_event_id() {
    holds(checks::events::resumes_after_the_event);
    holds(checks::events::any_body_keeps_its_end);
}

#[test]
fn reply_to_a_call_changes_only_in_its_id() {
    holds(checks::calls::readdressed_unless_failed);
    holds(checks::calls::any_call_and_reply_are_taken);
}

#[test]
fn a_caller_is_known_however_its_headers_are_spelled() {
    holds(checks::callers::only_other_cookies_are_another_caller);
    holds(checks::callers::any_headers_replay_for_themselves);
}
