use std::{
    io::{self, IsTerminal},
    sync::{Mutex, Once, PoisonError},
    time::{Duration, Instant},
};

use x402_idempotency_reconcile::Progress;

use crate::output::as_text;

/// On a terminal the line is redrawn, and anywhere else each is a line of a log.
const BETWEEN_REDRAWS: Duration = Duration::from_millis(100);
const BETWEEN_LOG_LINES: Duration = Duration::from_secs(5);

/// Shows on standard error how far the comparison has come.
pub struct ProgressLine {
    /// When the line was last shown, and how long it was.
    shown: Mutex<Option<(Instant, usize)>>,
    resumed: Once,
    not_saved: Once,
}

impl Default for ProgressLine {
    fn default() -> Self {
        Self { shown: Mutex::default(), resumed: Once::new(), not_saved: Once::new() }
    }
}

impl ProgressLine {
    pub fn show(&self, progress: Progress<'_>) {
        let line = match progress {
            Progress::Ledger { sales } => format!("reading the ledger: {sales} sales"),
            Progress::Chain { network, recipient, percent, is_resumed } => {
                if is_resumed {
                    self.resumed.call_once(|| self.say("going on from where the last run stopped"));
                }
                format!("reading {network:.15} for {recipient:.10}...: {percent}%")
            }
            Progress::Transactions { done, total } => format!("looking up transactions: {done} of {total}"),
            Progress::NotSaved(reason) => {
                let warning =
                    format!("warning: if this run is stopped, it cannot go on from there: {reason}");
                return self.not_saved.call_once(|| self.say(&warning));
            }
            _ => return,
        };
        let (mut shown, is_terminal) =
            (self.shown.lock().unwrap_or_else(PoisonError::into_inner), io::stderr().is_terminal());
        let pause = if is_terminal { BETWEEN_REDRAWS } else { BETWEEN_LOG_LINES };
        if shown.is_none_or(|(at, _)| at.elapsed() >= pause) {
            let (line, width) = (as_text(&line), shown.map_or(0, |(_, width)| width));
            if is_terminal {
                eprint!("\r{line:width$}")
            } else {
                eprintln!("{line}")
            }
            *shown = Some((Instant::now(), line.len()));
        }
    }

    fn say(&self, text: &str) {
        self.clear();
        eprintln!("{}", as_text(text));
    }

    fn clear(&self) {
        let shown = self.shown.lock().unwrap_or_else(PoisonError::into_inner).take();
        if let Some((_, width)) = shown.filter(|_| io::stderr().is_terminal()) {
            eprint!("\r{:width$}\r", "");
        }
    }
}

impl Drop for ProgressLine {
    fn drop(&mut self) {
        self.clear();
    }
}
