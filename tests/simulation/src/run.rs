//! One run, from its seed to the auditor's verdict.

use std::{cell::RefCell, fmt::Write, panic, sync::Once};

use crate::{Blow, Sabotage, Tally, Violation, audit, scenario, world::World};

/// All that decides a history.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Run {
    /// Draws the plan and every fault.
    pub seed: u64,
    /// A safeguard to undo.
    pub sabotage: Option<Sabotage>,
    /// One more blow, the nth time that a replica touches the outside, counting from 1.
    pub blow: Option<(Blow, u64)>,
}

/// What came of a [`Run`].
#[derive(Debug, PartialEq, Eq)]
pub struct Report {
    /// What the auditor found.
    pub violations: Vec<Violation>,
    /// The faults, states and paths that were reached.
    pub tally: Tally,
    /// How often a replica touched the outside during the storm.
    pub touches: u64,
    /// The history, line by line. It is empty unless it was [asked for](Run::trace).
    pub trace: Vec<String>,
}

thread_local! {
    /// The panics of the run on this thread. Tokio would swallow those of the product's own tasks.
    static PANICS: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

impl Run {
    /// Plays and audits it.
    pub fn play(self) -> Report {
        self.report(false)
    }

    /// The same, keeping a trace.
    pub fn trace(self) -> Report {
        self.report(true)
    }

    /// The trace, the violations, and how to see them again.
    pub fn explain(self) -> String {
        let Report { violations, trace, .. } = self.trace();
        let mut text = trace.join("\n");
        text += "\n\n(p: purchase, a: authorization, e: exchange, t: presentation and its transaction)\n";
        for violation in &violations {
            _ = writeln!(text, "VIOLATION in seed {}: {violation}", self.seed);
        }
        text + "To run it again: " + &self.command()
    }

    /// The command that plays this run alone.
    pub fn command(self) -> String {
        let sabotage = self.sabotage.map(|sabotage| format!(" --without {}", sabotage.name()));
        let blow = self.blow.map(|(blow, touch)| match blow {
            Blow::Crash => format!(" --crash-at {touch}"),
            Blow::Stall => format!(" --stall-at {touch}"),
        });
        let (sabotage, blow) = (sabotage.unwrap_or_default(), blow.unwrap_or_default());
        format!("cargo run --release -p simulation -- --seed {}{sabotage}{blow}", self.seed)
    }

    fn report(self, traced: bool) -> Report {
        watch_for_panics();
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            // The turnstile's yield must last until every other task is idle.
            .event_interval(u32::MAX)
            .build()
            .expect("a runtime");
        runtime.block_on(async {
            let world = World::new(self, traced);
            let operated = world.clone();
            tokio::spawn(async move { operated.turnstile.operate().await });
            let ended = tokio::spawn(scenario::play(world.clone())).await;

            let state = &mut *world.state();
            state.history.aftermath.panics = PANICS.take();
            if ended.is_err() && state.history.aftermath.panics.is_empty() {
                state.history.aftermath.panics.push("a handler's panic got past the layer".into());
            }
            state.tally.count_paths(&world.plan, &state.history);
            Report {
                violations: audit::audit(&world.plan, &state.history),
                tally: std::mem::take(&mut state.tally),
                touches: state.touches,
                trace: state.trace.take().unwrap_or_default(),
            }
        })
    }
}

fn watch_for_panics() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            PANICS.with_borrow_mut(|panics| panics.push(panic.to_string()));
            report(panic);
        }));
    });
    PANICS.take();
}
