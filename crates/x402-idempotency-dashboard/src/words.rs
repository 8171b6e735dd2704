//! Times, counts and other people's text, as the pages write them.

use std::time::{Duration, SystemTime};

use maud::{Markup, html};
use x402_idempotency::ledger::{Amount, Day, Token};

/// Such as `2026-12-25 14:00:00`.
pub(crate) fn moment(time: SystemTime) -> String {
    let time = time.clamp(SystemTime::UNIX_EPOCH, Day::LAST.start() - Duration::from_secs(1));
    humantime::format_rfc3339_seconds(time).to_string().replace('T', " ").replace('Z', "")
}

pub(crate) fn date(day: Day) -> String {
    moment(day.start()).chars().take("2026-12-25".len()).collect()
}

/// How long ago, in its largest unit.
pub(crate) fn age(time: SystemTime) -> String {
    let seconds = time.elapsed().unwrap_or_default().as_secs();
    let units = [(86_400, "day", "days"), (3600, "hour", "hours"), (60, "minute", "minutes")];
    let (size, one, many) =
        units.into_iter().find(|unit| seconds >= unit.0).unwrap_or((1, "second", "seconds"));
    counted(seconds / size, one, many)
}

pub(crate) fn number(count: u64) -> String {
    let mut digits = count.to_string();
    for place in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(place, ',');
    }
    digits
}

pub(crate) fn counted(count: u64, one: &str, many: &str) -> String {
    format!("{} {}", number(count), if count == 1 { one } else { many })
}

pub(crate) fn price(token: Token, amount: &Option<String>) -> String {
    Amount::of(amount).map_or_else(|| "an unknown amount".to_owned(), |amount| token.show(amount))
}

/// The template escapes markup. This also keeps a text from hiding a part of itself, or turning its neighbours round.
pub(crate) fn foreign(text: &str) -> Markup {
    let is_unseen = |it: char| {
        it.is_control()
            || matches!(it, '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}')
    };
    html! { bdi { (text.replace(is_unseen, "\u{fffd}")) } }
}

/// The ends of an address or a hash.
pub(crate) fn shortened(text: &str) -> Markup {
    if text.len() <= 16 {
        return foreign(text);
    }
    let (start, end) = (text.floor_char_boundary(6), text.ceil_char_boundary(text.len() - 4));
    foreign(&format!("{}…{}", &text[..start], &text[end..]))
}

/// People paste it into a shell, so `arguments` must hold nothing but fixed words and keys.
pub(crate) fn command(arguments: &str) -> Markup {
    html! { code.command { "x402-idempotency " (arguments) } }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thousands_are_set_apart() {
        assert_eq!(
            [0, 999, 1000, 123_456, 1_234_567].map(number),
            ["0", "999", "1,000", "123,456", "1,234,567"]
        );
    }

    #[test]
    fn no_time_or_text_from_a_ledger_panics() {
        assert_eq!(moment(SystemTime::UNIX_EPOCH + Duration::from_secs(1 << 50)), "9999-12-31 23:59:59");
        assert_eq!(shortened(&"€".repeat(9)).into_string(), "<bdi>€€…€</bdi>");
    }
}
