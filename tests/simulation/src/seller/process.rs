//! One life of a replica, and the fence round it.
//!
//! The product spawns tasks of its own, which nobody else can kill or freeze. But they reach the
//! outside only through [`Process::touch`], so that is where a crash silences them for good and a
//! stall holds them. Their timers still run during a stall; seeds with long timeouts make up for that.

use std::{
    cell::Cell,
    fmt,
    future::pending,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
};

use tokio::{sync::Notify, time::Instant};

use crate::{
    Blow,
    fault::Touch,
    plan::{LONGEST_DELAY, Millis},
    world::{World, sleep},
};

tokio::task_local! {
    /// How long the request on this task has spent calling the outside.
    pub(crate) static TIME_OUTSIDE: Cell<Millis>;
}

/// Adds to [`TIME_OUTSIDE`], even for a call that is dropped.
struct Stopwatch(Instant);

impl Drop for Stopwatch {
    fn drop(&mut self) {
        _ = TIME_OUTSIDE.try_with(|time| time.set(time.get() + self.0.elapsed().as_millis() as Millis));
    }
}

pub(crate) struct Process {
    pub(crate) world: Arc<World>,
    /// No two lives share one.
    pub(crate) id: usize,
    replica: usize,
    is_dead: AtomicBool,
    death: Notify,
    thaws_at: AtomicU64,
    stalled: AtomicU64,
}

impl Process {
    pub(super) fn new(world: Arc<World>, replica: usize) -> Arc<Self> {
        let id = world.state().count_process();
        Arc::new(Self {
            world,
            id,
            replica,
            is_dead: AtomicBool::new(false),
            death: Notify::new(),
            thaws_at: AtomicU64::new(0),
            stalled: AtomicU64::new(0),
        })
    }

    /// Calls the outside, with a chance of a blow before the call and another before its answer.
    pub(crate) async fn touch<T>(&self, touch: Touch, call: impl Future<Output = T>) -> T {
        let _stopwatch = Stopwatch(Instant::now());
        // The timers of a crashed process still fire here, and no real one has any.
        self.world.state().calls += usize::from(!self.is_dead());
        self.before(touch).await;
        let answer = call.await;
        self.after(touch).await;
        answer
    }

    pub(crate) async fn before(&self, touch: Touch) {
        self.world.turnstile.pass().await;
        self.run_the_risk(touch.sides()[0], touch.weight()).await;
    }

    pub(crate) async fn after(&self, touch: Touch) {
        self.run_the_risk(touch.sides()[1], touch.weight()).await;
    }

    pub(crate) fn is_dead(&self) -> bool {
        self.is_dead.load(Relaxed)
    }

    pub(crate) async fn died(&self) {
        if !self.is_dead() {
            self.death.notified().await;
        }
    }

    /// The length of all its stalls, the present one included.
    pub(crate) fn stalled(&self) -> Millis {
        self.stalled.load(Relaxed)
    }

    /// What is left of the present stall.
    pub(crate) fn frozen_for(&self) -> Millis {
        self.thaws_at.load(Relaxed).saturating_sub(self.world.state().now())
    }

    async fn run_the_risk(&self, place: &'static str, weight: f64) {
        self.awake().await;
        let blow = self.world.state().blow(weight);
        if let Some(blow) = blow {
            self.suffer(blow, place);
            self.awake().await;
        }
    }

    fn suffer(&self, blow: Blow, place: &'static str) {
        let mut state = self.world.state();
        state.note_trouble(self.id, None);
        match blow {
            Blow::Crash => {
                state.tally.count("crash", place);
                state.note(|| format!("{self} CRASHES {place}"));
                self.is_dead.store(true, Relaxed);
                self.death.notify_waiters();
            }
            Blow::Stall => {
                let span = state.span(0..LONGEST_DELAY);
                state.tally.count("stall", place);
                state.note(|| format!("{self} STALLS {place}, for {span} ms"));
                self.thaws_at.store(state.now() + span, Relaxed);
                self.stalled.fetch_add(span, Relaxed);
            }
        }
    }

    async fn awake(&self) {
        while let span @ 1.. = self.frozen_for() {
            sleep(span).await;
        }
        if self.is_dead() {
            pending::<()>().await;
        }
    }
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "replica {}", self.replica)
    }
}
