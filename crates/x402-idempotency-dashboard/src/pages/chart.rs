//! Sales and saved retries by day. The bars stretch to any width, so the labels are outside the drawing.

use std::ops::Range;

use maud::{Markup, html};
use x402_idempotency::{ledger::Day, operator::Figures};

use crate::words::{counted, date, number};

const HEIGHT: u64 = 1000;
/// So that one retry among a million sales still shows.
const LOWEST_BAR: u64 = 12;
const DAY_WIDTH: usize = 10;

pub(super) fn section(figures: &Figures, period: Range<Day>) -> Markup {
    let days = (period.start.0..period.end.0).map(Day);
    let days: Vec<_> =
        days.map(|day| (date(day), figures.days.get(&day).copied().unwrap_or_default())).collect();
    let most = days.iter().map(|(_, day)| day.sales).max().unwrap_or(0);
    let bar = |class: &str, place: usize, count: u64| {
        let height = (count.saturating_mul(HEIGHT) / most.max(1)).clamp(LOWEST_BAR, HEIGHT);
        html! {
            @if count > 0 {
                rect class=(class) x=(place * DAY_WIDTH + 1) width=(DAY_WIDTH - 2) y=(HEIGHT - height) height=(height) {}
            }
        }
    };
    html! {
        section #chart {
            .heading {
                h2 { "By day" }
                p.legend { span.sales { "Sales" } span.retried { "With a retry served" } }
            }
            @if most == 0 {
                p { "There was no sale in this period. Choose a longer one, or see the latest below." }
            } @else {
                p.note { (counted(most, "sale", "sales")) }
                svg viewBox={ "0 0 " (days.len() * DAY_WIDTH) " " (HEIGHT) } preserveAspectRatio="none" role="img"
                    aria-label="Sales and saved retries by day. The table below has the numbers." {
                    @for (place, (date, day)) in days.iter().enumerate() {
                        g {
                            title { (date) ": " (counted(day.sales, "sale", "sales")) ", " (number(day.retried)) " retried" }
                            (bar("sales", place, day.sales))
                            (bar("retried", place, day.retried))
                        }
                    }
                }
                p.axis.note { span { (date(period.start)) } @if days.len() > 1 { span { "today" } } }
                details {
                    summary { "The numbers" }
                    table.plain {
                        thead { tr { th { "Day" } th { "Sales" } th { "Retried" } } }
                        tbody {
                            @for (date, day) in days.iter().rev().filter(|(_, day)| day.sales > 0) {
                                tr { td { (date) } td { (number(day.sales)) } td { (number(day.retried)) } }
                            }
                        }
                    }
                }
            }
        }
    }
}
