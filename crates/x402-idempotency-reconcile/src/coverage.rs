//! What the nodes were able to show, and so what the absence of a payment proves.

use std::{collections::BTreeMap, ops::RangeInclusive};

use x402_idempotency_rpc::reading::{Account, Tip};

use crate::{
    booked::Booked,
    period::{Period, SETTLING, payment_times, seconds, time_at},
    report::Unchecked,
};

/// A node lags if its newest block, or its newest final one, is this many seconds older than the period's end.
const MOST_LAG: u64 = 15 * 60;
const MOST_FINALITY_LAG: u64 = 2 * 60 * 60;
/// A node that gains no block during the run counts as current for this many seconds after its last.
const IDLE: u64 = 30;
/// One with this many blocks after its final block is well past any sale that is final, so it counts for `MOST_LAG`.
const DEEP: u64 = 48;
/// How long a seller can take to learn of a payment, or to give it up as unresolved.
const IN_FLIGHT: u64 = 5 * 60;
/// Block times are whole seconds, and are set before the block is made.
const ROUNDING: u64 = 2;

const LAGS: &str = "the node is behind the chain";
const NOT_FINAL: &str = "the node has no final block from then yet";

/// What it means that a sale's payment was not found.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Absence {
    Proven,
    TooNew,
    Unproven(String),
}

/// A network's newest blocks when the listing began, and the time of its newest block afterwards.
#[derive(Clone, Copy)]
pub(crate) struct Reach {
    pub tip: Tip,
    pub latest_time: u64,
}

struct Gap {
    network: String,
    /// `None` stands for all.
    account: Option<Account>,
    times: RangeInclusive<u64>,
    reason: String,
}

pub(crate) struct Coverage {
    period: Period,
    /// For each network with a node, its reach or why it has none.
    pub networks: BTreeMap<String, Result<Reach, String>>,
    gaps: Vec<Gap>,
    /// The sales that could not be checked, by network and reason: their times, and how many they are.
    sales: BTreeMap<(String, String), (RangeInclusive<u64>, u64)>,
}

impl Coverage {
    pub fn new(period: Period) -> Self {
        Self { period, networks: BTreeMap::new(), gaps: Vec::new(), sales: BTreeMap::new() }
    }

    pub fn add_network(&mut self, network: &str, tip: Result<Tip, String>) {
        let end = self.period.end();
        match &tip {
            Ok(tip) if tip.latest_time < end.saturating_sub(MOST_LAG) => {
                self.add_gap(network, None, tip.final_time..=end, LAGS);
            }
            Ok(tip) if tip.final_time < end.saturating_sub(MOST_FINALITY_LAG) => {
                self.add_gap(network, None, tip.final_time..=end, NOT_FINAL);
            }
            Ok(_) => {}
            Err(reason) => self.add_gap(network, None, 0..=end, reason),
        }
        self.networks.insert(network.to_owned(), tip.map(|tip| Reach { tip, latest_time: tip.latest_time }));
    }

    /// Notes times in which transfers may have been missed.
    pub fn add_gap(
        &mut self,
        network: &str,
        account: Option<&Account>,
        times: RangeInclusive<u64>,
        reason: &str,
    ) {
        let times = *times.start().min(times.end())..=*times.start().max(times.end());
        let is_same = |gap: &&mut Gap| {
            (&*gap.network, gap.account.as_ref(), &*gap.reason) == (network, account, reason)
                && overlap(&gap.times, &times)
        };
        match self.gaps.iter_mut().rev().find(is_same) {
            Some(gap) => gap.times = joined(&gap.times, &times),
            None => {
                let (network, reason) = (network.to_owned(), reason.to_owned());
                self.gaps.push(Gap { network, account: account.cloned(), times, reason });
            }
        }
    }

    pub fn has_gap(&self, network: &str, account: &Account, time: u64) -> bool {
        self.gaps.iter().any(|gap| {
            gap.network == network
                && gap.account.as_ref().is_none_or(|it| it == account)
                && gap.times.contains(&time)
        })
    }

    pub fn add_unchecked(&mut self, sale: &Booked, reason: String) {
        let time = seconds(sale.time)..=seconds(sale.time);
        let (times, count) = self.sales.entry((sale.network.clone(), reason)).or_insert((time.clone(), 0));
        (*times, *count) = (joined(times, &time), *count + 1);
    }

    /// Whether the seller may still be waiting for the answer to a payment of this time. Where blocks are final within
    /// seconds, a transfer can be listed before it is a sale or an unresolved purchase. A chain that makes no blocks
    /// is settling nothing.
    pub fn may_be_in_flight(&self, network: &str, time: u64) -> bool {
        let is_live =
            matches!(self.networks.get(network), Some(Ok(it)) if it.latest_time > it.tip.latest_time);
        is_live && time >= seconds(self.period.now).saturating_sub(IN_FLIGHT)
    }

    /// Judges a sale that no listing had, and whose transaction, if it names one, no node knows.
    pub fn absence(&self, sale: &Booked) -> Absence {
        let Reach { tip, latest_time } = match self.networks.get(&sale.network) {
            Some(Ok(reach)) => *reach,
            Some(Err(reason)) => return Absence::Unproven(reason.clone()),
            // Its network had no sale when the run began.
            None => return Absence::TooNew,
        };
        let (began, now, times) = (seconds(sale.time), seconds(self.period.now), payment_times(sale.time));
        let is_in_the_way = |gap: &&Gap| {
            gap.network == sale.network
                && gap.account.as_ref().is_none_or(|it| sale.may_be_to(&it.asset, &it.recipient))
                && overlap(&gap.times, &times)
        };
        // A sale is booked after its block is made, so a node that has the present has that block.
        let idle = if tip.latest_block.saturating_sub(tip.final_block) >= DEEP { MOST_LAG } else { IDLE };
        let is_current =
            latest_time >= now.saturating_sub(if latest_time == tip.latest_time { idle } else { ROUNDING });
        if sale.time >= self.period.now {
            Absence::TooNew
        } else if began > latest_time {
            Absence::Unproven(LAGS.into())
        } else if began > tip.final_time {
            Absence::TooNew
        } else if let Some(gap) = self.gaps.iter().find(is_in_the_way) {
            Absence::Unproven(gap.reason.clone())
        } else if tip.final_time >= began + SETTLING {
            Absence::Proven
        } else if sale.transaction.is_none() {
            // Its transfer may be in a block that is not final, and so was not listed.
            Absence::TooNew
        } else if is_current {
            Absence::Proven
        } else {
            Absence::Unproven(LAGS.into())
        }
    }

    /// The gaps within the period, with the sales that could not be checked for the same reason.
    pub fn into_unchecked(mut self) -> Vec<Unchecked> {
        let (since, end) = (seconds(self.period.since), self.period.until.map_or(u64::MAX, seconds));
        let mut unchecked = Vec::new();
        for gap in self.gaps.into_iter().filter(|gap| self.period.overlaps(&gap.times)) {
            let (asset, recipient) = gap.account.map(|it| (it.asset, it.recipient)).unzip();
            let sales = self.sales.remove(&(gap.network.clone(), gap.reason.clone()));
            unchecked.push(Unchecked {
                network: Some(gap.network),
                asset,
                recipient,
                since: time_at(since.max(*gap.times.start())),
                until: time_at(end.min(*gap.times.end())),
                sales: sales.map_or(0, |(_, count)| count),
                reason: gap.reason,
            });
        }
        unchecked.extend(self.sales.into_iter().map(|((network, reason), (times, sales))| Unchecked {
            network: Some(network).filter(|name| !name.is_empty()),
            asset: None,
            recipient: None,
            since: time_at(*times.start()),
            until: time_at(*times.end()),
            sales,
            reason,
        }));
        unchecked
    }
}

fn overlap(a: &RangeInclusive<u64>, b: &RangeInclusive<u64>) -> bool {
    a.start() <= b.end() && b.start() <= a.end()
}

fn joined(a: &RangeInclusive<u64>, b: &RangeInclusive<u64>) -> RangeInclusive<u64> {
    *a.start().min(b.start())..=*a.end().max(b.end())
}

#[cfg(test)]
mod tests {
    use x402_idempotency::{ledger::Sale, store::Key};

    use super::*;

    const NOW: u64 = 1_800_000_000;

    #[test]
    fn missing_payment_is_proven_only_by_a_node_that_would_have_it() {
        let lags = || Absence::Unproven(LAGS.into());
        // Ages in seconds: of the sale, the final block, and the newest block before and after the listing.
        // The second number is how many blocks follow the final one.
        for (ages, depth, has_hash, expected) in [
            ([7200, 900, 2, 0], 450, true, Absence::Proven),
            ([7200, 900, 2, 0], 450, false, Absence::Proven),
            ([1000, 900, 2, 0], 450, true, Absence::Proven),
            ([1000, 900, 2, 0], 450, false, Absence::TooNew),
            ([600, 900, 2, 0], 450, true, Absence::TooNew),
            ([0, 900, 9, 9], 450, true, Absence::TooNew),
            ([30, 20, 20, 20], 64, true, Absence::Proven),
            ([400, 300, 300, 300], 64, true, Absence::Proven),
            ([30, 5, 5, 5], 0, true, Absence::Proven),
            ([41, 40, 40, 40], 0, true, lags()),
            ([80, 73, 60, 60], 32, true, lags()),
            ([30, 22, 22, 20], 0, true, lags()),
            ([400, 300, 300, 300], 0, true, lags()),
            ([30, 900, 60, 58], 450, true, lags()),
            ([4000, 3000, 2000, 2000], 450, true, lags()),
            ([12_000, 10_000, 2, 0], 450, true, Absence::Unproven(NOT_FINAL.into())),
        ] {
            let [began, final_time, before, after] = ages.map(|age| NOW - age);
            let mut coverage = Coverage::new(Period { since: time_at(0), until: None, now: time_at(NOW) });
            coverage.add_network(
                "",
                Ok(Tip { final_block: 9, final_time, latest_block: 9 + depth, latest_time: before }),
            );
            coverage.networks.values_mut().flatten().for_each(|reach| reach.latest_time = after);
            let mut sale = Sale::new(Key::from_bytes([0; 32]), Key::from_bytes([0; 32]), time_at(began));
            sale.transaction = has_hash.then(|| "hash".into());
            assert_eq!(coverage.absence(&Booked::of(&sale)), expected, "{ages:?} {has_hash}");
        }
    }
}
