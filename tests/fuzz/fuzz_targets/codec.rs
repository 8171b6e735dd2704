#![no_main]

use fuzz::checks::codec::{damage, round_trip};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| fuzz::run(&[damage, round_trip], bytes));
