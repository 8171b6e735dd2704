//! The accounts that sales were paid to, and what those sales say about a transfer that is in none of them.

use std::collections::{BTreeSet, HashMap};

use x402_idempotency_rpc::reading::{Account, Transfer, U256};

use crate::{booked::Booked, report::Kind};

const MOST_PRICES: usize = 1000;

pub(crate) struct Watched {
    pub network: String,
    pub account: Account,
    prices: BTreeSet<U256>,
    /// The smallest amount, above zero, that a sale had.
    least: Option<U256>,
    has_passed_sales: bool,
}

impl Watched {
    /// What a transfer is that no sale and no unresolved purchase explains.
    pub fn kind_of(&self, transfer: &Transfer) -> Kind {
        let is_from_outside = transfer.sender.as_ref().is_some_and(|sender| *sender != transfer.recipient);
        if transfer.amount.is_zero() {
            Kind::Dust
        // A delegated payment, or a smart wallet's, looks like any other transfer but for its amount.
        } else if transfer.is_authorized || (is_from_outside && self.prices.contains(&transfer.amount)) {
            Kind::ChainOnly
        } else if self.least.is_some_and(|least| transfer.amount < least) {
            Kind::Dust
        } else if self.has_passed_sales && is_from_outside {
            Kind::Passed
        } else {
            Kind::TopUp
        }
    }
}

#[derive(Default)]
pub(crate) struct Accounts {
    pub all: Vec<Watched>,
    numbers: HashMap<[String; 3], usize>,
}

impl Accounts {
    /// Takes in a sale, if it names its asset and its recipient.
    pub fn learn(&mut self, sale: &Booked) {
        let (Some(asset), Some(recipient)) = (&sale.asset, &sale.recipient) else { return };
        let number =
            self.numbers.entry([&sale.network, asset, recipient].map(String::clone)).or_insert_with(|| {
                self.all.push(Watched {
                    network: sale.network.clone(),
                    account: Account { asset: asset.clone(), recipient: recipient.clone() },
                    prices: BTreeSet::new(),
                    least: None,
                    has_passed_sales: false,
                });
                self.all.len() - 1
            });
        let watched = &mut self.all[*number];
        watched.has_passed_sales |= sale.is_passed;
        if let Some(amount) = sale.amount.filter(|amount| !amount.is_zero()) {
            watched.least = Some(watched.least.map_or(amount, |least| least.min(amount)));
            if sale.is_exact && !sale.is_passed && watched.prices.len() < MOST_PRICES {
                watched.prices.insert(amount);
            }
        }
    }

    pub fn number(&self, network: &str, asset: &str, recipient: &str) -> Option<usize> {
        self.numbers.get(&[network, asset, recipient].map(str::to_owned)).copied()
    }
}
