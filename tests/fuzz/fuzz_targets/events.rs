#![no_main]

use fuzz::checks::events::{any_body_keeps_its_end, resumes_after_the_event};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| fuzz::run(
    &[any_body_keeps_its_end, resumes_after_the_event],
    bytes
));
