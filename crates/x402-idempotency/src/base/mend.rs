//! Makes what JavaScript or Python reads as JSON into JSON that serde reads.

use std::{borrow::Cow, ops::Range};

use serde::de::IgnoredAny;
use serde_json::Value;

/// Drops a byte-order mark, and replaces bytes that are not UTF-8. A lone surrogate, `NaN`, an infinity or a number past a
/// float's range becomes text: U+FFFD and its spelling, so that two of them still differ.
///
/// What serde reads already is left as it is, since stored digests depend on it.
pub(crate) fn mend_json(bytes: &[u8]) -> Cow<'_, str> {
    let text = String::from_utf8_lossy(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes));
    let (mut mended, mut copied) = (String::new(), 0);
    let mut replace = |flaw: Range<usize>, quote: &str| {
        let spelling = text[flaw.clone()].trim_start_matches('\\');
        mended.extend([&text[copied..flaw.start], quote, "\u{fffd}", spelling, quote]);
        copied = flaw.end;
    };
    let (mut at, mut is_quoted) = (0, false);
    while let Some(rest @ [first, ..]) = text.as_bytes().get(at..) {
        at += match first {
            b'"' => {
                is_quoted = !is_quoted;
                1
            }
            b'\\' => match (code_unit(rest), rest.get(6..).and_then(code_unit)) {
                (Some(0xd800..0xdc00), Some(0xdc00..0xe000)) => 12,
                (Some(0xd800..0xe000), _) => {
                    replace(at..at + 6, "");
                    6
                }
                _ => 2,
            },
            _ if is_quoted => memchr::memchr2(b'"', b'\\', rest).unwrap_or(rest.len()),
            _ => {
                let length =
                    rest.iter().take_while(|it| it.is_ascii_alphanumeric() || b"+-.".contains(it)).count();
                if is_not_finite(&rest[..length]) {
                    replace(at..at + length, "\"");
                }
                length.max(1)
            }
        };
    }
    if copied == 0 { text } else { (mended + &text[copied..]).into() }
}

fn code_unit(escape: &[u8]) -> Option<u32> {
    let digits = escape.strip_prefix(b"\\u")?.get(..4)?;
    digits.iter().try_fold(0, |unit, digit| Some(unit * 16 + char::from(*digit).to_digit(16)?))
}

fn is_not_finite(word: &[u8]) -> bool {
    let may_be_huge = word.len() > 308 || word.iter().any(|byte| matches!(byte, b'e' | b'E'));
    matches!(word, b"NaN" | b"Infinity" | b"-Infinity")
        || (may_be_huge
            && serde_json::from_slice::<IgnoredAny>(word).is_ok()
            && serde_json::from_slice::<Value>(word).is_err())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_serde_refuses_is_changed() {
        for sound in
            [r#"["\ud83d\ude00","\\ud83d","NaN \" 1e999",1e308,true,"é\u00e9"]"#, "[1e]", "\"\\", "\\é"]
        {
            assert!(matches!(mend_json(sound.as_bytes()), Cow::Borrowed(same) if same == sound), "{sound}");
        }
        for (flawed, expected) in [
            (&br#"["\ud83d\ud83d\ude00\uDE00"]"#[..], r#"["?ud83d\ud83d\ude00?uDE00"]"#),
            (b"[NaN,-Infinity]", r#"["?NaN","?-Infinity"]"#),
            (b"\xef\xbb\xbf[\"\xe9\"]", r#"["?"]"#),
        ] {
            assert_eq!(mend_json(flawed).replace('\u{fffd}', "?"), expected);
        }
        assert!(serde_json::from_str::<Value>(&mend_json(b"[-1E999]")).is_ok());
    }
}
