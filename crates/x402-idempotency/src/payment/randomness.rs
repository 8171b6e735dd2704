//! Tells text that a random generator made from text that a person or a counter made.
//!
//! A wrong "no" costs a call to the facilitator. A wrong "yes" lets a guess pass for the buyer.

/// Whether `text` has a long run of hex digits, as a UUID does, or many neighbours that no words or numbers have.
pub(crate) fn looks_random(text: &[u8]) -> bool {
    let mut runs = text.split(|byte| !byte.is_ascii_hexdigit());
    let uuid_digits = |uuid: &[u8]| uuid.iter().copied().filter(u8::is_ascii_hexdigit).collect::<Vec<_>>();
    runs.any(is_random_hex)
        || text.windows(36).filter(|it| is_uuid(it)).any(|uuid| is_random_hex(&uuid_digits(uuid)))
        || is_jumbled(text)
}

fn is_uuid(text: &[u8]) -> bool {
    let fits = |(at, byte): (usize, &u8)| match at {
        8 | 13 | 18 | 23 => matches!(byte, b'-' | b'_'),
        _ => byte.is_ascii_hexdigit(),
    };
    text.iter().enumerate().all(fits)
}

/// Letters among the digits, since a time or a serial number has none, and little that repeats or counts.
fn is_random_hex(digits: &[u8]) -> bool {
    let value = |digit: u8| char::from(digit).to_digit(16).unwrap_or_default();
    digits.len() >= 16
        && digits.windows(2).filter(|it| it[0].is_ascii_digit() != it[1].is_ascii_digit()).count() >= 2
        && distinct_pairs(digits, |one, other| value(one).abs_diff(value(other)) > 1) >= 10
}

fn is_jumbled(text: &[u8]) -> bool {
    let has_both_cases = text.iter().any(u8::is_ascii_lowercase) && text.iter().any(u8::is_ascii_uppercase);
    let is_odd = |one: u8, other: u8| match (one, other) {
        _ if !one.is_ascii_alphanumeric() || !other.is_ascii_alphanumeric() => false,
        _ if one.is_ascii_digit() || other.is_ascii_digit() => one.is_ascii_digit() != other.is_ascii_digit(),
        (b'a'..=b'z', b'A'..=b'Z') => true,
        _ => is_unspeakable([one, other].map(|letter| letter.to_ascii_lowercase())),
    };
    // Capitals in a row are odd where they stand among small letters, and not in a word of their own.
    let mixed = text.split(|byte| !byte.is_ascii_alphanumeric());
    let capitals: usize = mixed
        .filter(|word| has_both_cases && word.iter().any(u8::is_ascii_lowercase))
        .map(|word| {
            distinct_pairs(word, |one, other| {
                one.is_ascii_uppercase() && other.is_ascii_uppercase() && !is_odd(one, other)
            })
        })
        .sum();
    distinct_pairs(text, is_odd) + capitals >= 8
}

fn is_unspeakable(letters: [u8; 2]) -> bool {
    let has_any = |set: &[u8]| letters.iter().any(|letter| set.contains(letter));
    letters[0].abs_diff(letters[1]) > 1 && (has_any(b"jqxz") || !has_any(b"aeiouyhlnrst"))
}

/// How many different pairs of neighbours `counts` agrees to, up to a number that no caller needs more than.
fn distinct_pairs(text: &[u8], counts: impl Fn(u8, u8) -> bool) -> usize {
    let mut seen = Vec::new();
    for pair in text.windows(2).filter(|pair| counts(pair[0], pair[1])) {
        if seen.len() < 16 && !seen.contains(&pair) {
            seen.push(pair);
        }
    }
    seen.len()
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};

    use super::*;

    #[test]
    fn what_people_and_counters_make_is_guessable() {
        for text in [
            "order-000000048213",
            "order_0123456789abcdef",
            "0123456789abcdef0123456789abcdef",
            "deadbeefdeadbeefdeadbeefdeadbeef",
            "00000000-0000-4000-8000-000000000001",
            "pay_00000000000000000000000000000a2f",
            "aaaaaaaaaaaaaaaaaaaaaaaa",
            "abcdefghijklmnopqrstuvwxyz",
            "1798702442123456789",
            "invoice1798702442123456789",
            "2026-12-31T07-34-02Z-000417",
            "INV2026Q4ACME0042",
            "INVOICE-20261231-acme-00042",
            "CustomerOrderNumber12345",
            "user42order1337item7",
            "weather-report-for-berlin-on-thursday",
            "quarterly_tax_projection_job_17",
        ] {
            assert!(!looks_random(text.as_bytes()), "{text}");
        }
    }

    #[test]
    fn what_generators_make_is_random() {
        const HEX: &str = "0123456789abcdef";
        const BASE64: &str = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
        let mut dice = Xoshiro256PlusPlus::seed_from_u64(1);
        // A `?` is drawn from the alphabet. Then how many in 10,000 may be missed.
        for (shape, alphabet, allowed) in [
            ("pay_????????????????????????????????", HEX, 0),
            ("????????-????-4???-a???-????????????", HEX, 0),
            ("019b7a3c-5e10-7???-8???-????????????", HEX, 0),
            ("????????????????????????????????", &BASE64[..62], 0),
            ("?????????????????????", BASE64, 50),
            ("01KDSX8Y2M????????????????", "0123456789ABCDEFGHJKMNPQRSTVWXYZ", 50),
        ] {
            let mut draw = |byte| match byte {
                b'?' => alphabet.as_bytes()[dice.random_range(0..alphabet.len())],
                fixed => fixed,
            };
            let missed =
                (0..10_000).filter(|_| !looks_random(&shape.bytes().map(&mut draw).collect::<Vec<_>>()));
            let missed = missed.count();
            assert!(missed <= allowed, "{shape}: {missed}");
        }
    }
}
