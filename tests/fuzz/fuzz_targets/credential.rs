#![no_main]

use fuzz::checks::credential::{read_or_refused, same_as_its_x402_payment};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| fuzz::run(&[read_or_refused, same_as_its_x402_payment], bytes));
