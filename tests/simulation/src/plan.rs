//! What a seed decides before anything happens.

use std::ops::Range;

use rand::RngExt;

use crate::{fault::Fault, world::Dice};

/// Virtual time, and spans of it.
pub(crate) type Millis = u64;

pub(crate) const DAY: Millis = 24 * 60 * 60 * 1000;
pub(crate) const RECORD_TTL: Millis = 7 * DAY;
pub(crate) const MAX_RESPONSE_BYTES: usize = 256;

pub(crate) const CALLERS: usize = 3;
/// The usual price, one within a tenth of it, and a dearer one.
pub(crate) const PRICES: [u64; 3] = [1000, 1050, 2000];

/// How many leases a slow store call or a stall lasts, at most.
pub(crate) const LONGEST_DELAY: u64 = 4;

#[derive(Debug)]
pub(crate) struct Plan {
    pub(crate) replicas: Vec<ReplicaPlan>,
    pub(crate) paywall: PaywallPlan,
    pub(crate) settings: Settings,
    pub(crate) purchases: Vec<PurchasePlan>,
    /// How long after a block the resolver calls a transfer in it settled, and how long until it is final.
    pub(crate) confirmation: Millis,
    pub(crate) finality: Millis,
    /// How long an authorization is valid, at most.
    pub(crate) validity: Millis,
    pub(crate) storm: Millis,
    /// Whether the last sweep comes only after paid records have expired.
    pub(crate) dormant: bool,
    /// Whether the buyers send no identifier, to a route that takes any buyer.
    pub(crate) stock: bool,
    /// Whether the requests are `POST`s, whose handler does work.
    pub(crate) is_unsafe: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct ReplicaPlan {
    pub(crate) guarded: bool,
    pub(crate) caretaker: Caretaker,
    /// How far its wall clock is ahead of the chain's.
    pub(crate) skew_seconds: i64,
}

/// Who looks after purchases whose buyers do not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Caretaker {
    Nobody,
    Sweeper,
    Operator,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct PaywallPlan {
    /// Settles before the handler, with no verify.
    pub(crate) settles_first: bool,
    /// Retries `settlement_pending` once in silence, and sends failure receipts and 502s.
    pub(crate) retries_pending: bool,
    /// As `mppx`: it settles first, adds no receipt, and answers a failed settle call with a challenge.
    pub(crate) is_mppx: bool,
}

#[derive(Debug)]
pub(crate) struct Settings {
    /// The unit of most other spans, so that short leases make cheap runs.
    pub(crate) lease: Millis,
    pub(crate) wait: Millis,
    pub(crate) deadline: Millis,
    pub(crate) store_timeout: Millis,
    pub(crate) facilitator_timeout: Millis,
    pub(crate) response_ttl: Millis,
    pub(crate) max_waiters: usize,
    pub(crate) buffered_bytes: usize,
    pub(crate) policy: Policy,
    pub(crate) by_hand: bool,
    pub(crate) rerun_when_gone: bool,
    pub(crate) rerun_unstored: bool,
    pub(crate) has_body_store: bool,
    pub(crate) has_ledger: bool,
    pub(crate) has_hook: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Policy {
    SamePayer,
    SamePayload,
    FreshProof,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct PurchasePlan {
    pub(crate) payer: usize,
    pub(crate) streamed: bool,
    pub(crate) oversized: bool,
    /// Whether its buyer keeps trying until it is served.
    pub(crate) persistent: bool,
    /// Whether its buyer mostly signs the same nonce again, until that is spent.
    pub(crate) keeps_nonce: bool,
    /// Whether a stock buyer sends an `Idempotency-Key`.
    pub(crate) keyed: bool,
    /// Whose session it starts in. Caller 0 has none, and so no secret.
    pub(crate) caller: usize,
    /// Whether its identifier is a serial number.
    pub(crate) guessable: bool,
}

impl Plan {
    pub(crate) fn draw(dice: &mut Dice) -> Self {
        // Most sellers guard every replica. Some guard none, and some are half way through a change.
        let guarded_share = pick(dice, &[1.0, 1.0, 1.0, 1.0, 1.0, 0.0, 0.0, 0.5]);
        let mut replicas: Vec<_> = (0..dice.random_range(1..4))
            .map(|_| ReplicaPlan {
                guarded: dice.random_bool(guarded_share),
                caretaker: pick(
                    dice,
                    &[Caretaker::Nobody, Caretaker::Nobody, Caretaker::Sweeper, Caretaker::Operator],
                ),
                skew_seconds: pick(dice, &[0, 0, -300, -5, 5, 300]),
            })
            .collect();
        let all_guarded = replicas.iter().all(|replica| replica.guarded);
        let settings = Settings::draw(dice, all_guarded);
        if settings.by_hand || !all_guarded {
            // Retries alone cannot resolve these sellers' purchases.
            replicas[0].caretaker = Caretaker::Sweeper;
        }
        let mut leases = |range: Range<u64>| dice.random_range(range) * settings.lease;
        let (confirmation, finality) = (leases(0..3), leases(2..6));
        let (validity, storm) = (leases(4..16) + 2000, leases(4..30));
        let may_guess = all_guarded && settings.policy == Policy::SamePayer;
        let (settles_first, retries_pending) = (dice.random_bool(0.4), dice.random_bool(0.5));
        let is_mppx = all_guarded && settles_first && settings.lease.is_multiple_of(4);
        Self {
            replicas,
            paywall: PaywallPlan { settles_first, retries_pending, is_mppx },
            settings,
            purchases: (0..dice.random_range(1..5))
                .map(|_| PurchasePlan {
                    payer: dice.random_range(0..2),
                    streamed: dice.random_bool(0.3),
                    oversized: dice.random_bool(0.3),
                    persistent: dice.random_bool(0.8),
                    keeps_nonce: dice.random_bool(0.2),
                    keyed: dice.random_bool(0.2),
                    caller: pick(dice, &[0, 0, 1, 2]),
                    guessable: may_guess && dice.random_bool(0.25),
                })
                .collect(),
            confirmation,
            finality,
            validity,
            storm,
            dormant: dice.random_bool(0.3),
            stock: all_guarded && dice.random_bool(0.35),
            is_unsafe: dice.random_bool(0.3),
        }
    }

    /// Far longer than any limit, so what has not ended by then never will.
    pub(crate) fn patience(&self) -> Millis {
        300 * self.settings.lease
    }

    /// Whether all six promises are made. Otherwise only those of the plain layer are.
    pub(crate) fn is_guarded(&self) -> bool {
        self.replicas.iter().all(|replica| replica.guarded)
    }
}

impl Settings {
    fn draw(dice: &mut Dice, all_guarded: bool) -> Self {
        let lease = if dice.random_bool(0.01) { 15_000 } else { dice.random_range(400..1200) };
        let strictest = if all_guarded { Policy::FreshProof } else { Policy::SamePayload };
        Self {
            lease,
            wait: lease * dice.random_range(1..5) / 2,
            deadline: lease * dice.random_range(3..12),
            // The long one lets an answer that was on its way be heard after a stall.
            store_timeout: pick(dice, &[lease / 4, lease * 2 * LONGEST_DELAY]),
            facilitator_timeout: lease * dice.random_range(2..9),
            response_ttl: pick(dice, &[DAY, DAY, DAY, lease * 3]),
            max_waiters: pick(dice, &[1000, 1000, 1]),
            buffered_bytes: pick(dice, &[1 << 20, 1 << 20, 1 << 20, MAX_RESPONSE_BYTES / 2]),
            policy: if dice.random_bool(0.8) {
                Policy::SamePayer
            } else {
                pick(dice, &[Policy::SamePayload, strictest])
            },
            by_hand: dice.random_bool(0.15),
            rerun_when_gone: dice.random_bool(0.15),
            rerun_unstored: dice.random_bool(0.7),
            has_body_store: dice.random_bool(0.5),
            has_ledger: dice.random_bool(0.5),
            // A draw of its own would give the seeds that the tests name other histories.
            has_hook: !lease.is_multiple_of(3),
        }
    }
}

/// The chance of each fault. A seed leaves many out, so that the rest are not drowned.
pub(crate) fn draw_rates(dice: &mut Dice) -> Vec<f64> {
    let share = pick(dice, &[0.15, 0.3, 0.5, 0.8]);
    let rate = |fault: &Fault| match dice.random_bool(share) {
        true => fault.highest_rate() * dice.random_range(0.2..1.0),
        false => 0.0,
    };
    Fault::ALL.iter().map(rate).collect()
}

fn pick<T: Copy>(dice: &mut Dice, choices: &[T]) -> T {
    choices[dice.random_range(0..choices.len())]
}
