//! Times as people type them. All are UTC unless they say otherwise.

use std::time::{Duration, SystemTime};

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, Utc};

const FORMS: &str =
    "give a date with its year first (2026-12-25), RFC 3339 (2026-12-25T14:00:00Z), or a span (24h)";

pub fn moment(text: &str) -> Result<SystemTime, &'static str> {
    moment_at(text, SystemTime::now())
}

pub fn day(text: &str) -> Result<SystemTime, &'static str> {
    day_at(text, SystemTime::now()).ok_or("give a date with its year first (2026-12-25), today or yesterday")
}

fn moment_at(text: &str, now: SystemTime) -> Result<SystemTime, &'static str> {
    let (text, upper) = (text.trim(), text.trim().to_ascii_uppercase());
    let dated = DateTime::parse_from_rfc3339(&upper).map(SystemTime::from).ok().or_else(|| {
        let local = upper.trim_end_matches("UTC").trim_end_matches('Z').trim_end().replacen('T', " ", 1);
        let parse =
            |form| NaiveDateTime::parse_from_str(&local, form).ok().filter(|_| starts_with_year(text));
        ["%F %T%.f", "%F %R"].into_iter().find_map(parse).map(|time| time.and_utc().into())
    });
    if let Some(time) = dated.or_else(|| day_at(text, now)) {
        return Ok(time);
    }
    if text.split(|it: char| !it.is_ascii_alphabetic()).any(|unit| unit == "M") {
        return Err("`M` could be minutes or months, so write `min` or `months`");
    }
    let span = text.to_ascii_lowercase();
    let span = humantime::parse_duration(span.trim_end_matches("ago").trim_end()).map_err(|_| FORMS)?;
    Ok(now.checked_sub(span).unwrap_or(SystemTime::UNIX_EPOCH))
}

fn day_at(text: &str, now: SystemTime) -> Option<SystemTime> {
    let date = match text.trim().to_ascii_lowercase().as_str() {
        "today" => DateTime::<Utc>::from(now).date_naive(),
        "yesterday" => DateTime::<Utc>::from(now - Duration::from_hours(24)).date_naive(),
        text if starts_with_year(text) => text.replace(['/', '.'], "-").parse::<NaiveDate>().ok()?,
        _ => return None,
    };
    Some(date.and_time(NaiveTime::MIN).and_utc().into())
}

/// `01/02/03` has three readings.
fn starts_with_year(text: &str) -> bool {
    text.bytes().take_while(u8::is_ascii_digit).count() == 4
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    /// 2026-12-25T00:00:00Z.
    const DAY: u64 = 1_798_156_800;

    fn read(text: &str) -> Result<u64, &'static str> {
        let now = SystemTime::UNIX_EPOCH + Duration::from_secs(DAY + 86_400 + 3600);
        moment_at(text, now)
            .map(|time| time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs())
    }

    #[test]
    fn each_spelling_of_a_time_reads_the_same() {
        let spellings = [
            "2026-12-25",
            " 2026/12/25 ",
            "2026.12.25",
            "Yesterday",
            "2026-12-25T00:00:00Z",
            "2026-12-25t00:00:00.000z",
            "2026-12-25T01:00:00+01:00",
            "2026-12-25 00:00",
            "2026-12-25T00:00:00",
            "2026-12-25 00:00:00 UTC",
            "25h",
            "25H",
            "1d 1h ago",
            "1500m",
        ];
        for text in spellings {
            assert_eq!(read(text), Ok(DAY), "{text}");
        }
    }

    #[test]
    fn ambiguous_or_impossible_time_is_refused_with_the_cause() {
        for text in ["01/02/2026", "25-12-26", "26-12-25 00:00", "2026-02-30", "24", "", "soon"] {
            assert_eq!(read(text), Err(FORMS), "{text}");
        }
        assert!(read("1M").unwrap_err().contains("minutes or months"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn time_that_the_table_prints_reads_back(seconds in 0..253_402_300_800_u64) {
            let printed = crate::report::date(SystemTime::UNIX_EPOCH + Duration::from_secs(seconds));
            prop_assert_eq!(read(&printed), Ok(seconds));
        }

        #[test]
        fn spacing_round_any_text_changes_nothing(text in "[-0-9/:.+TZMa-zé ]{0,30}") {
            prop_assert_eq!(read(&format!(" {text}\n")), read(&text));
        }
    }
}
