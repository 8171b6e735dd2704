//! Many runs, on every core.

use std::{
    num::NonZero,
    ops::Range,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    thread,
};

use crate::{Blow, Promise, Report, Run, Sabotage, Tally};

/// A search for a violation.
#[derive(Clone, Debug, Default)]
pub struct Campaign {
    /// The seeds to play.
    pub seeds: Range<u64>,
    /// A safeguard to undo.
    pub sabotage: Option<Sabotage>,
    /// Also plays each seed with a crash, and with a stall, at each await that touches the outside.
    pub at_every_await: bool,
    /// Looks only for breaches of this promise.
    pub promise: Option<Promise>,
}

/// What came of a [`Campaign`].
#[derive(Debug, Default)]
pub struct Findings {
    /// How many runs were played.
    pub runs: u64,
    /// The faults, states and paths that they reached.
    pub tally: Tally,
    /// The failing run with the lowest seed. The campaign stops there.
    pub failure: Option<Run>,
}

impl Campaign {
    /// Plays it.
    pub fn play(&self) -> Findings {
        let (next, end) = (AtomicU64::new(self.seeds.start), AtomicU64::new(self.seeds.end));
        let work = || {
            let mut findings = Findings::default();
            while let seed = next.fetch_add(1, Relaxed)
                && seed < end.load(Relaxed)
            {
                self.play_seed(seed, &mut findings);
                if findings.failure.is_some() {
                    end.fetch_min(seed, Relaxed);
                }
            }
            findings
        };
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        thread::scope(|scope| {
            let workers: Vec<_> = (0..cores).map(|_| scope.spawn(work)).collect();
            workers
                .into_iter()
                .map(|worker| worker.join().expect("a worker"))
                .fold(Findings::default(), Findings::merge)
        })
    }

    fn play_seed(&self, seed: u64, findings: &mut Findings) {
        let run = Run { seed, sabotage: self.sabotage, blow: None };
        let touches = self.play_run(run, findings);
        if self.at_every_await {
            for blow in (1..=touches).flat_map(|touch| [(Blow::Crash, touch), (Blow::Stall, touch)]) {
                self.play_run(Run { blow: Some(blow), ..run }, findings);
            }
        }
    }

    fn play_run(&self, run: Run, findings: &mut Findings) -> u64 {
        let Report { violations, tally, touches, .. } = run.play();
        findings.runs += 1;
        findings.tally.add(tally);
        if violations.iter().any(|violation| self.promise.is_none_or(|promise| promise == violation.promise))
        {
            findings.failure.get_or_insert(run);
        }
        touches
    }
}

impl Findings {
    fn merge(mut self, other: Self) -> Self {
        self.runs += other.runs;
        self.tally.add(other.tally);
        self.failure = self.failure.into_iter().chain(other.failure).min_by_key(|run| run.seed);
        self
    }
}
