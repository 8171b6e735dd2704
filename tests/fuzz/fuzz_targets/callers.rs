#![no_main]

use fuzz::checks::callers::{any_headers_replay_for_themselves, only_other_cookies_are_another_caller};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| fuzz::run(
    &[any_headers_replay_for_themselves, only_other_cookies_are_another_caller],
    bytes
));
