#![no_main]

use fuzz::checks::fingerprint::{matches_by_meaning, raw_requests};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| fuzz::run(&[matches_by_meaning, raw_requests], bytes));
