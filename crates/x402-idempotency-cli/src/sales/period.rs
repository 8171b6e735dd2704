use std::time::{Duration, SystemTime};

use clap::Args;
use x402_idempotency::{BoxError, ledger::Filter};

use super::time;

#[derive(Args)]
#[command(
    after_help = "A TIME is in UTC: a date such as 2026-12-25, RFC 3339, or a span back from now such as 24h."
)]
pub struct Period {
    /// From this time on
    #[arg(long, value_name = "TIME", value_parser = time::moment)]
    since: Option<SystemTime>,
    /// Before this time. A date means its first moment
    #[arg(long, value_name = "TIME", value_parser = time::moment)]
    until: Option<SystemTime>,
    /// On this day, in UTC: a date, today or yesterday
    #[arg(long, value_name = "DATE", value_parser = time::day, conflicts_with_all = ["since", "until"])]
    day: Option<SystemTime>,
}

impl Period {
    pub fn filter(&self) -> Result<Filter, BoxError> {
        let mut filter = Filter::default();
        filter.since = self.day.or(self.since);
        filter.until = self.day.map(|day| day + Duration::from_hours(24)).or(self.until);
        if filter.since.zip(filter.until).is_some_and(|(since, until)| since >= until) {
            return Err("--until is not after --since, so no sale could match. For one day, use --day".into());
        }
        Ok(filter)
    }
}
