//! The product, wired as a seller would wire it.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use tower::{Layer, service_fn};
use x402_idempotency::{ByHand, Event, Guarded, Idempotency, Route, guard::Guard};

use super::{
    App, Process,
    bodies::FaultyBodies,
    facilitator::RemoteFacilitator,
    handler,
    ledger::{self, FaultyLedger},
    paywall::Paywall,
    resolver::NodeResolver,
    store::FaultyStore,
};
use crate::{
    history::{EventKind, Raised},
    plan::{Caretaker, DAY, MAX_RESPONSE_BYTES, Plan, Policy, RECORD_TTL, Settings},
    wire,
    world::World,
};

pub(crate) struct Replica {
    pub(crate) process: Arc<Process>,
    pub(crate) idempotency: Idempotency,
    pub(crate) app: App,
    caretaker: Caretaker,
}

impl Replica {
    pub(crate) fn start(world: &Arc<World>, index: usize) -> Arc<Self> {
        let (plan, settings) = (world.plan.replicas[index], &world.plan.settings);
        let process = Process::new(world.clone(), index);
        world.state().note(|| format!("{process} starts"));
        let idempotency = idempotency(&process, plan.skew_seconds);
        let facilitator = RemoteFacilitator(process.clone());
        let handling = process.clone();
        let handler = service_fn(move |request| {
            let handling = handler::handle(handling.clone(), request);
            async { Ok(handling.await) }
        });
        let app = if plan.guarded {
            let guard = match settings.by_hand {
                true => Guard::new(idempotency.clone(), facilitator.clone(), ByHand),
                false => Guard::new(idempotency.clone(), facilitator.clone(), NodeResolver(process.clone())),
            };
            let paywall = Paywall { facilitator, guard: Some(guard.clone()) };
            App::new(guard.protect_with(paywall, guarded_route(&world.plan)).layer(handler))
        } else {
            let paywall = Paywall { facilitator, guard: None };
            App::new(idempotency.layer_with(route(settings)).layer(paywall.layer(handler)))
        };
        Arc::new(Self { process, idempotency, app, caretaker: plan.caretaker })
    }

    /// Looks after unresolved purchases, for as long as it is polled.
    pub(super) async fn take_care(&self) {
        let (operator, resolver) = (self.idempotency.operator(), NodeResolver(self.process.clone()));
        let world = &self.process.world;
        match self.caretaker {
            Caretaker::Nobody => {}
            Caretaker::Sweeper => {
                operator.sweep_every(Duration::from_millis(world.span(1..4)), resolver).await
            }
            Caretaker::Operator => loop {
                world.pause(1..4).await;
                resolver.resolve_by_hand(&operator).await;
            },
        }
        std::future::pending().await
    }

    pub(crate) async fn sweep(&self) {
        let swept = self.idempotency.operator().sweep(&NodeResolver(self.process.clone())).await;
        self.process.world.state().note(|| format!("the last sweep: {swept:?}"));
    }
}

fn idempotency(process: &Arc<Process>, skew_seconds: i64) -> Idempotency {
    let settings = &process.world.plan.settings;
    let (listener, born) = (process.clone(), tokio::time::Instant::now());
    let started = SystemTime::UNIX_EPOCH
        + Duration::from_secs(wire::EPOCH.saturating_add_signed(skew_seconds))
        + Duration::from_millis(process.world.state().now());
    let lease = Duration::from_millis(settings.lease);
    let mut builder = Idempotency::builder(FaultyStore::new(process.clone()));
    if settings.has_ledger {
        builder = builder.ledger(FaultyLedger(process.clone()));
    }
    if settings.has_ledger && settings.has_hook {
        let fulfilling = process.clone();
        builder = builder.fulfil(move |sale| ledger::fulfil(fulfilling.clone(), sale)).fulfil_timeout(lease);
    }
    if settings.has_body_store { builder.body_store(FaultyBodies(process.clone())) } else { builder }
        .constants(|it| {
            (it.waiters_per_purchase, it.waiters) = (settings.max_waiters, settings.max_waiters * 10);
            (it.body_store_timeout, it.free_run_pauses) = (lease, [lease / 4, lease * 2]);
        })
        .lease(lease)
        .record_ttl(Duration::from_millis(RECORD_TTL))
        .facilitator_timeout(Duration::from_millis(settings.facilitator_timeout))
        .max_buffered_bytes(settings.buffered_bytes)
        .clock(move || started + born.elapsed())
        .on_event(move |event| keep_books(&listener, event))
        .build()
}

fn route<Mode>(settings: &Settings) -> Route<Mode> {
    let route = Route::new()
        .wait(Duration::from_millis(settings.wait))
        .deadline(Duration::from_millis(settings.deadline))
        .response_ttl(Duration::from_millis(settings.response_ttl))
        .max_response_bytes(MAX_RESPONSE_BYTES);
    if settings.policy == Policy::SamePayload { route.replay_same_payload() } else { route }
}

fn guarded_route(plan: &Plan) -> Route<Guarded> {
    let settings = &plan.settings;
    let mut route = route(settings);
    if plan.stock {
        // Longer than any buyer keeps trying.
        route = route.hand_over_within(Duration::from_millis(DAY / 2));
    } else {
        route = route.require_identifier();
    }
    if !settings.rerun_unstored {
        route = route.rerun_unstored_within(Duration::ZERO);
    }
    if settings.policy == Policy::FreshProof {
        route = route.replay_fresh_proof();
    }
    if settings.rerun_when_gone {
        route = route.rerun_when_gone();
    }
    route
}

fn keep_books(process: &Process, event: Event) {
    if process.is_dead() {
        return;
    }
    let (key, kind) = match event {
        Event::Settled { key, receipt, recovered, .. } => {
            (key, EventKind::Settled { transaction: wire::settled_in(receipt.as_json()), recovered })
        }
        Event::Unresolved { key, .. } => (key, EventKind::Unresolved),
        Event::Orphaned { key, .. } => (key, EventKind::Orphaned),
        _ => return,
    };
    let mut state = process.world.state();
    let (at, purchase, name) = (state.moment(), state.purchase_at(key), state.name_of(key));
    state.history.events.push(Raised { at, record: *key.as_bytes(), purchase, kind });
    state.note(|| format!("{process} raises {kind:?} for {}", name()));
}
