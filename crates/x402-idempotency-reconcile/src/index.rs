//! The sales that name a transaction, in 32 bytes each, so that a chain's credits can be ticked off in any order.

use std::{collections::BTreeSet, ops::Range};

use sha2::{Digest, Sha256};
use x402_idempotency_rpc::reading::{Account, Credit, U256};

use crate::booked::Booked;

/// An entry's `account` until a credit matches it, and after its sale has been counted.
const UNMATCHED: u32 = u32::MAX;

type Name = [u8; 12];

struct Entry {
    name: Name,
    account: u32,
    amount: u128,
}

/// Which terms a sale has. A credit must agree on those.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Terms {
    has_asset: bool,
    has_recipient: bool,
    has_amount: bool,
    has_payer: bool,
}

impl Terms {
    fn of(sale: &Booked) -> Self {
        Self {
            has_asset: sale.asset.is_some(),
            has_recipient: sale.recipient.is_some(),
            has_amount: sale.amount.is_some(),
            // A history on Solana shows no senders.
            has_payer: sale.payer.is_some() && !sale.network.starts_with("solana:"),
        }
    }

    /// The parties are the asset, the recipient and the payer.
    fn name(self, network: &str, transaction: &str, parties: [Option<&str>; 3]) -> Name {
        let wanted = [self.has_asset, self.has_recipient, self.has_payer];
        let parties = parties.into_iter().zip(wanted).map(|(text, is_wanted)| text.filter(|_| is_wanted));
        let mut hash = Sha256::new().chain_update([self.has_amount, self.has_payer].map(u8::from));
        for text in [network, transaction].into_iter().chain(parties.map(Option::unwrap_or_default)) {
            hash.update((text.len() as u16).to_le_bytes());
            hash.update(text);
        }
        let hash = hash.finalize();
        std::array::from_fn(|at| hash[at])
    }
}

#[derive(Default)]
pub(crate) struct Index {
    entries: Vec<Entry>,
    /// Nearly always one.
    terms: BTreeSet<Terms>,
}

impl Index {
    /// A sale with no hash, or a vast amount, is left out, and so is compared the slow way.
    pub fn add(&mut self, sale: &Booked) {
        if let (Some(name), Ok(amount)) = (name_of(sale), sale.amount.unwrap_or_default().try_into()) {
            self.terms.insert(Terms::of(sale));
            self.entries.push(Entry { name, account: UNMATCHED, amount });
        }
    }

    /// Call it once all sales are added.
    pub fn sort(&mut self) {
        self.entries.sort_unstable_by_key(|entry| entry.name);
    }

    /// Marks a sale that the credit pays, if one is left. `number` is that of the account.
    pub fn tick_off(&mut self, network: &str, number: usize, account: &Account, credit: &Credit) -> bool {
        let (Ok(amount), Ok(number)) = (u128::try_from(credit.amount), u32::try_from(number)) else {
            return false;
        };
        let parties = [Some(&*account.asset), Some(&*account.recipient), credit.sender.as_deref()];
        // The sales that say most come first.
        let found = self.terms.iter().rev().find_map(|terms| {
            let is_paid = |it: &Entry| it.account == UNMATCHED && (!terms.has_amount || it.amount == amount);
            self.named(terms.name(network, &credit.transaction, parties))
                .find(|at| is_paid(&self.entries[*at]))
        });
        found.inspect(|at| (self.entries[*at].account, self.entries[*at].amount) = (number, amount)).is_some()
    }

    pub fn has_unmatched(&self) -> bool {
        self.entries.iter().any(|entry| entry.account == UNMATCHED)
    }

    /// The amounts of the sales that say all about a transaction's payment to an account.
    pub fn amounts(&self, network: &str, account: &Account, transaction: &str) -> Vec<U256> {
        let terms = Terms { has_asset: true, has_recipient: true, has_amount: true, has_payer: false };
        let name = terms.name(network, transaction, [Some(&account.asset), Some(&account.recipient), None]);
        self.entries[self.named(name)].iter().map(|entry| U256::from(entry.amount)).collect()
    }

    /// Uses up a mark of this sale, and returns the number of the account and what was paid to it.
    pub fn take(&mut self, sale: &Booked) -> Option<(usize, U256)> {
        let named = self.named(name_of(sale)?);
        let is_paid = |it: &&mut Entry| it.account != UNMATCHED && sale.may_cost(U256::from(it.amount));
        let entry = self.entries[named].iter_mut().find(is_paid)?;
        Some((std::mem::replace(&mut entry.account, UNMATCHED) as usize, U256::from(entry.amount)))
    }

    fn named(&self, name: Name) -> Range<usize> {
        let first = self.entries.partition_point(|entry| entry.name < name);
        first..first + self.entries[first..].iter().take_while(|entry| entry.name == name).count()
    }
}

fn name_of(sale: &Booked) -> Option<Name> {
    let parties = [&sale.asset, &sale.recipient, &sale.payer].map(Option::as_deref);
    Some(Terms::of(sale).name(&sale.network, sale.transaction.as_deref()?, parties))
}
