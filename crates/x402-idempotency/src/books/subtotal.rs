//! Sales that are alike, counted together, so that a report need not read each.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use super::amount::Amount;
use crate::purchase::Sale;

const DAY_SECONDS: u64 = 24 * 60 * 60;

/// A day in UTC, counted from 1 January 1970.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Day(pub u32);

impl Day {
    /// The first day of the year 10000, which no later time passes.
    pub const LAST: Self = Self(2_932_897);

    /// The day that has this moment.
    pub fn of(time: SystemTime) -> Self {
        let days = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs() / DAY_SECONDS;
        u32::try_from(days).map_or(Self::LAST, Self).min(Self::LAST)
    }

    /// Its first moment.
    pub fn start(self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs(u64::from(self.min(Self::LAST).0) * DAY_SECONDS)
    }
}

/// Some sales of one day, namespace and asset that have the same marks. Start from `Subtotal::default()`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Subtotal {
    /// The day of their [`time`](Sale::time).
    pub day: Day,
    /// Their namespace.
    pub namespace: String,
    /// Their network.
    pub network: Option<String>,
    /// Their asset, in any of its spellings.
    pub asset: Option<String>,
    /// What is true of each.
    pub marks: Marks,
    /// How many they are.
    pub sales: u64,
    /// The sum of their amounts.
    pub amount: Amount,
    /// The sum of their refunds. One that no node checked counts as the whole of its sale.
    pub refunded: Amount,
}

/// What is true of each sale in a [`Subtotal`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Marks {
    /// Its amount is [known](Amount::of).
    pub has_amount: bool,
    /// A retry was served from it.
    pub retried: bool,
    /// Its payment passed with no protection.
    pub unprotected: bool,
    /// It [is owed a refund](Sale::is_owed_a_refund).
    pub owed: bool,
    /// It has a refund.
    pub refunded: bool,
    /// The fulfilment hook has succeeded for it.
    pub fulfilled: bool,
    /// It has been postponed, which shows that there is a hook even if that never succeeds. A ledger may leave it false.
    pub postponed: bool,
}

pub(super) type Subtotals = BTreeMap<(Day, String, Option<String>, Option<String>, Marks), Subtotal>;

pub(super) fn add_up(subtotals: &mut Subtotals, sale: &Sale) {
    let (day, amount) = (Day::of(sale.time), Amount::of(&sale.amount));
    let marks = Marks {
        has_amount: amount.is_some(),
        retried: sale.retried,
        unprotected: sale.unprotected,
        owed: sale.is_owed_a_refund(),
        refunded: sale.refund.is_some(),
        fulfilled: sale.fulfilled,
        postponed: false,
    };
    let name = (day, sale.namespace.clone(), sale.network.clone(), sale.asset.clone(), marks);
    let subtotal = subtotals.entry(name).or_insert_with_key(|name| {
        let (day, namespace, network, asset, marks) = name.clone();
        Subtotal { day, namespace, network, asset, marks, ..Subtotal::default() }
    });
    subtotal.sales += 1;
    subtotal.amount += amount.unwrap_or_default();
    subtotal.refunded += sale.refunded_amount().unwrap_or_default();
}

impl Sale {
    /// What it counts as refunded with: what a node found, or else its whole amount. `None` if it has no refund, or
    /// neither is known.
    pub fn refunded_amount(&self) -> Option<Amount> {
        self.refund.as_ref()?;
        Amount::of(if self.refund_amount.is_some() { &self.refund_amount } else { &self.amount })
    }
}
