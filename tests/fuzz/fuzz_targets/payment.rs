#![no_main]

use fuzz::checks::payment::{
    duplicate_key_is_refused, loose_spelling_is_read, read_or_refused, respelling_replays,
};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| fuzz::run(
    &[duplicate_key_is_refused, loose_spelling_is_read, read_or_refused, respelling_replays],
    bytes
));
