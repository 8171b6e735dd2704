//! Format version 2: the value of version 1, and then one of these. They are frozen as those are.

use serde::{Deserialize, Serialize};

use crate::purchase::{
    record::{Books, FreeRuns, Kind, Origin, Record, SecondChance, Terms},
    response::Object,
};

/// Follows a purchase.
#[derive(Serialize, Deserialize)]
pub(super) struct Appendix {
    is_uncounted: bool,
    fruitless_runs: u8,
    second_chance: Chance,
    is_unnamed: bool,
    was_resent: bool,
    is_refunded: bool,
    is_erased: bool,
    account: Option<Account>,
}

#[derive(Serialize, Deserialize)]
struct Account {
    /// The method, the route and the label.
    origin: [Option<String>; 3],
    paid: Option<Paid>,
    status: Option<u16>,
    booked: Option<(Option<u16>, bool)>,
}

#[derive(Serialize, Deserialize)]
struct Paid {
    /// The scheme, the network, the asset, the amount and the recipient.
    terms: [Option<String>; 5],
    spent: Option<[u8; 32]>,
    is_guarded: bool,
    is_recovered: bool,
}

#[derive(Serialize, Deserialize)]
enum Chance {
    None,
    Open,
    Taken,
}

/// Follows a response's head, in the place of its body.
#[derive(Serialize, Deserialize)]
pub(super) struct Pointer<'a> {
    name: &'a str,
    length: u64,
    digest: [u8; 32],
}

impl From<&Record> for Appendix {
    fn from(record: &Record) -> Self {
        let runs = record.runs();
        Self {
            is_uncounted: runs.is_uncounted,
            fruitless_runs: runs.fruitless,
            second_chance: match runs.second_chance {
                SecondChance::None => Chance::None,
                SecondChance::Open => Chance::Open,
                SecondChance::Taken => Chance::Taken,
            },
            is_unnamed: record.kind == Kind::Unidentified,
            was_resent: runs.was_resent,
            is_refunded: record.is_refunded,
            is_erased: record.is_erased,
            account: record.books.as_deref().cloned().map(Account::from),
        }
    }
}

impl Appendix {
    pub(super) fn added_to(self, mut record: Record) -> Record {
        let Self { is_uncounted, fruitless_runs: fruitless, was_resent, is_refunded, is_erased, .. } = self;
        let second_chance = match self.second_chance {
            Chance::None => SecondChance::None,
            Chance::Open => SecondChance::Open,
            Chance::Taken => SecondChance::Taken,
        };
        if let Some(paid) = record.paid_mut() {
            paid.runs = FreeRuns { fruitless, is_uncounted, was_resent, second_chance, ..paid.runs };
        }
        let kind = if self.is_unnamed { Kind::Unidentified } else { Kind::Identified };
        Record { kind, is_refunded, is_erased, books: self.account.map(|it| Box::new(it.into())), ..record }
    }
}

impl From<Books> for Account {
    fn from(Books { origin, terms, status, booked }: Books) -> Self {
        let paid = terms.map(|it| Paid {
            terms: [it.scheme, it.network, it.asset, it.amount, it.recipient],
            spent: it.spent,
            is_guarded: it.is_guarded,
            is_recovered: it.is_recovered,
        });
        Self { origin: [origin.method, origin.route, origin.label], paid, status, booked }
    }
}

impl From<Account> for Books {
    fn from(Account { origin: [method, route, label], paid, status, booked }: Account) -> Self {
        let terms = paid.map(|Paid { terms, spent, is_guarded, is_recovered }| {
            let [scheme, network, asset, amount, recipient] = terms;
            Terms { scheme, network, asset, amount, recipient, spent, is_guarded, is_recovered }
        });
        Self { origin: Origin { method, route, label }, terms, status, booked }
    }
}

impl<'a> From<&'a Object> for Pointer<'a> {
    fn from(Object { name, length, digest }: &'a Object) -> Self {
        Self { name, length: *length, digest: *digest }
    }
}

impl From<Pointer<'_>> for Object {
    fn from(Pointer { name, length, digest }: Pointer<'_>) -> Self {
        Self { name: name.into(), length, digest }
    }
}
