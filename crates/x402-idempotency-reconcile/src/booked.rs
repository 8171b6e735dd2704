//! A sale, in the spelling and with the fields that a chain can be compared with.

use std::time::SystemTime;

use x402_idempotency::{
    ledger::{Sale, search_form},
    store::Key,
};
use x402_idempotency_rpc::reading::{Transfer, U256};

use crate::report::{Finding, Kind};

#[derive(Clone, Debug)]
pub(crate) struct Booked {
    pub id: Key,
    pub key: Key,
    pub time: SystemTime,
    /// Empty if the sale names none.
    pub network: String,
    pub asset: Option<String>,
    pub recipient: Option<String>,
    pub payer: Option<String>,
    pub transaction: Option<String>,
    pub amount: Option<U256>,
    /// Whether its amount is a price, and not what a meter came to.
    pub is_exact: bool,
    /// Whether its money can arrive later, together with that of other sales.
    pub is_passed: bool,
    /// Whether its transaction can be a deposit that pays the recipient nothing yet.
    pub may_be_escrowed: bool,
    /// Whether a part of its amount can go to other recipients.
    pub may_be_split: bool,
}

impl Booked {
    pub fn of(sale: &Sale) -> Self {
        let network = sale.network.clone().unwrap_or_default();
        let spell = |text: &Option<String>| {
            text.as_deref().filter(|text| !text.trim().is_empty()).map(|text| spelled(&network, text))
        };
        // Circle Gateway's receipts name a transfer in its own books.
        let is_off_chain = sale.transaction.as_deref().is_some_and(is_uuid);
        let transaction = spell(&sale.transaction).filter(|_| !is_off_chain);
        let scheme = sale.scheme.as_deref().unwrap_or_default();
        // MPP's methods that are on no chain, such as Stripe, have references of their own.
        let is_charge = matches!(scheme.rsplit_once('/'), Some((_, "charge" | "subscription")))
            && network.starts_with("eip155:")
            && transaction.as_ref().is_some_and(|hash| hash.len() == 66);
        let is_exact = scheme == "exact" || is_charge;
        Self {
            id: sale.id,
            key: sale.key,
            time: sale.time,
            asset: spell(&sale.asset),
            recipient: spell(&sale.recipient),
            payer: spell(&sale.payer),
            amount: sale.amount.as_deref().and_then(|digits| U256::from_str_radix(digits, 10).ok()),
            is_exact,
            is_passed: is_off_chain || (sale.unprotected && (!is_exact || transaction.is_none())),
            may_be_escrowed: sale.unprotected && !is_charge,
            may_be_split: is_charge,
            transaction,
            network,
        }
    }

    /// Whether nothing that it names rules this token and recipient out.
    pub fn may_be_to(&self, asset: &str, recipient: &str) -> bool {
        self.asset.as_deref().is_none_or(|own| own == asset)
            && self.recipient.as_deref().is_none_or(|own| own == recipient)
    }

    /// The same, of the sender too.
    pub fn may_be_paid_by(&self, transfer: &Transfer) -> bool {
        let is_other_payer = self.payer.as_ref().zip(transfer.sender.as_ref()).is_some_and(|(a, b)| a != b);
        self.may_be_to(&transfer.asset, &transfer.recipient) && !is_other_payer
    }

    pub fn may_cost(&self, amount: U256) -> bool {
        self.amount.is_none_or(|own| own == amount)
    }

    pub fn finding(&self, kind: Kind) -> Finding {
        Finding {
            kind,
            time: self.time,
            network: self.network.clone(),
            asset: self.asset.clone(),
            recipient: self.recipient.clone(),
            payer: self.payer.clone(),
            transaction: self.transaction.clone(),
            ledger_amount: self.amount,
            chain_amount: None,
            key: Some(self.key),
        }
    }
}

/// As the readers spell an address or a hash.
fn spelled(network: &str, text: &str) -> String {
    let form = search_form(text);
    let is_hex = network.starts_with("eip155:") && form.bytes().all(|byte| byte.is_ascii_hexdigit());
    if is_hex { format!("0x{form}") } else { text.trim().to_owned() }
}

fn is_uuid(text: &str) -> bool {
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
}
