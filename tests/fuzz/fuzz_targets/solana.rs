#![no_main]

use fuzz::checks::solana::{buys_once, opaque_or_whole, read_as_built};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| fuzz::run(&[opaque_or_whole, read_as_built, buys_once], bytes));
