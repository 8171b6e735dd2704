#![no_main]

use fuzz::checks::calls::{
    any_call_and_reply_are_taken, payment_is_read_in_any_form, readdressed_unless_failed,
};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| fuzz::run(
    &[any_call_and_reply_are_taken, payment_is_read_in_any_form, readdressed_unless_failed],
    bytes
));
