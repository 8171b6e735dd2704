//! All that outlives a replica: the clock, the dice, the chain, the store's contents and the history.

mod bodies;
mod chain;
mod shelf;
mod turnstile;

use std::{
    collections::BTreeMap,
    ops::Range,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use bytes::Bytes;
use rand::{RngExt, SeedableRng};
use tokio::time::Instant;
use x402_idempotency_testkit::MemoryLedger;

use self::{chain::Chain, shelf::Shelf};
pub(crate) use self::{chain::Finding, turnstile::Turnstile};
use crate::{
    Blow, Run, Tally,
    fault::Fault,
    history::{History, Moment, RecordName, Trouble},
    plan::{self, Millis, Plan},
};

/// A named generator, so that a seed means the same on every machine.
pub(crate) type Dice = rand::rngs::Xoshiro256PlusPlus;

pub(crate) struct World {
    pub(crate) plan: Arc<Plan>,
    pub(crate) turnstile: Turnstile,
    pub(crate) ledger: MemoryLedger,
    state: Mutex<State>,
}

pub(crate) struct State {
    pub(crate) history: History,
    pub(crate) tally: Tally,
    /// `None` unless it is asked for, since most runs are never read.
    pub(crate) trace: Option<Vec<String>>,
    /// How often a replica touched the outside during the storm.
    pub(crate) touches: u64,
    /// How many calls replicas have begun, dead ones included.
    pub(crate) calls: usize,
    run: Run,
    plan: Arc<Plan>,
    chain: Chain,
    shelf: Shelf,
    bodies: BTreeMap<String, Bytes>,
    processes: usize,
    dice: Dice,
    rates: Vec<f64>,
    born: Instant,
    storm_ends: Millis,
    ticks: u64,
}

impl World {
    pub(crate) fn new(run: Run, traced: bool) -> Arc<Self> {
        let mut dice = Dice::seed_from_u64(run.seed);
        let plan = Arc::new(Plan::draw(&mut dice));
        let state = State {
            history: History::default(),
            tally: Tally::default(),
            trace: traced.then(|| vec![format!("{plan:?}")]),
            touches: 0,
            calls: 0,
            run,
            plan: plan.clone(),
            chain: Chain::default(),
            shelf: Shelf::new(&plan),
            bodies: BTreeMap::new(),
            processes: 0,
            rates: plan::draw_rates(&mut dice),
            dice,
            born: Instant::now(),
            storm_ends: plan.storm,
            ticks: 0,
        };
        Arc::new(Self {
            plan,
            turnstile: Turnstile::default(),
            ledger: MemoryLedger::default(),
            state: Mutex::new(state),
        })
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn strikes(&self, fault: Fault) -> bool {
        self.state().strikes(fault, 1.0)
    }

    pub(crate) fn chance(&self, probability: f64) -> bool {
        self.state().dice.random_bool(probability)
    }

    pub(crate) fn below(&self, limit: usize) -> usize {
        self.state().dice.random_range(0..limit)
    }

    /// A span within a range of leases.
    pub(crate) fn span(&self, leases: Range<u64>) -> Millis {
        self.state().span(leases)
    }

    pub(crate) async fn pause(&self, leases: Range<u64>) {
        sleep(self.span(leases)).await;
    }

    /// The time that a message takes when all is well.
    pub(crate) async fn travel(&self) {
        let latency = self.state().dice.random_range(1..self.plan.settings.lease / 30);
        sleep(latency).await;
    }

    /// Does something after a pause, whatever becomes of the caller.
    pub(crate) fn later(self: &Arc<Self>, leases: Range<u64>, act: impl FnOnce(&mut State) + Send + 'static) {
        let (world, delay) = (self.clone(), self.span(leases));
        tokio::spawn(async move {
            sleep(delay).await;
            act(&mut world.state());
        });
    }
}

impl State {
    pub(crate) fn now(&self) -> Millis {
        self.born.elapsed().as_millis() as Millis
    }

    pub(crate) fn moment(&mut self) -> Moment {
        self.ticks += 1;
        Moment { tick: self.ticks, time: self.now() }
    }

    pub(crate) fn count_process(&mut self) -> usize {
        self.processes += 1;
        self.processes
    }

    pub(crate) fn note_trouble(&mut self, process: usize, record: Option<RecordName>) {
        let at = self.moment();
        self.history.troubles.push(Trouble { at, process, record });
    }

    pub(crate) fn is_stormy(&self) -> bool {
        self.now() < self.storm_ends
    }

    pub(crate) fn end_storm(&mut self) {
        self.storm_ends = 0;
    }

    pub(crate) fn strikes(&mut self, fault: Fault, weight: f64) -> bool {
        let rate = self.rates[fault as usize] * weight;
        let strikes = rate > 0.0 && self.is_stormy() && self.dice.random_bool(rate);
        if strikes {
            self.tally.count("fault", fault.name());
            self.note(|| format!("! {}", fault.name()));
        }
        strikes
    }

    /// What befalls a replica that is touching the outside.
    pub(crate) fn blow(&mut self, weight: f64) -> Option<Blow> {
        if !self.is_stormy() {
            return None;
        }
        self.touches += 1;
        let forced = self.run.blow.filter(|(_, touch)| *touch == self.touches).map(|(blow, _)| blow);
        forced
            .or_else(|| self.strikes(Fault::Crash, weight).then_some(Blow::Crash))
            .or_else(|| self.strikes(Fault::Stall, weight).then_some(Blow::Stall))
    }

    pub(crate) fn span(&mut self, leases: Range<u64>) -> Millis {
        let lease = self.plan.settings.lease;
        self.dice.random_range(leases.start * lease..leases.end * lease)
    }

    pub(crate) fn note(&mut self, line: impl FnOnce() -> String) {
        if let Some(trace) = &mut self.trace {
            trace.push(format!("{:>9.3} {}", self.born.elapsed().as_secs_f64(), line()));
        }
    }
}

pub(crate) async fn sleep(span: Millis) {
    tokio::time::sleep(Duration::from_millis(span)).await;
}
