use std::{
    io::{self, IsTerminal},
    time::{Duration, Instant},
};

use x402_idempotency::store::Key;

const BETWEEN_LOG_LINES: Duration = Duration::from_secs(5);

/// Shows on standard error how far a scan has come: in place on a terminal, otherwise a line now and then.
#[derive(Default)]
pub struct Progress {
    last_shown: Option<Instant>,
}

impl Progress {
    pub fn show(&mut self, reached: &Key, found: usize) {
        // Keys are hashes and come in order, so the key itself tells how much is left.
        let percent = usize::from(reached.as_bytes()[0]) * 100 / 256;
        let line = format!("scanning: {percent}%, {found} unresolved so far");
        if io::stderr().is_terminal() {
            eprint!("\r{line}");
        } else if self.last_shown.is_none_or(|shown| shown.elapsed() >= BETWEEN_LOG_LINES) {
            eprintln!("{line}");
        } else {
            return;
        }
        self.last_shown = Some(Instant::now());
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.last_shown.is_some() && io::stderr().is_terminal() {
            eprint!("\r{:60}\r", "");
        }
    }
}
