use std::time::{Duration, SystemTime};

use serde_json::Value;

use super::{facilitator::read_call, network, payload::Payload, rail::Rail, solana::Message};
use crate::{
    base::{Key, mend_json},
    payment::InvalidPayment,
};

/// One signed payment and the terms that it was presented under: what a
/// [`Resolver`](crate::Resolver) is asked about. It does not hold the identifier.
#[derive(Clone, derive_more::Debug)]
// The payload is as good as money until it expires.
#[debug(
    "Authorization {{ scheme: {scheme:?}, network: {network:?}, payer: {payer:?}, amount: {amount:?}, .. }}"
)]
pub struct Authorization {
    scheme: String,
    network: String,
    asset: Option<String>,
    amount: Option<String>,
    charge: Option<String>,
    recipient: Option<String>,
    payer: Option<String>,
    payload: Value,
    digest: Key,
    spends: Option<Key>,
    rail: Rail,
    message: Option<Box<Message>>,
    expires_at: Option<u64>,
    transaction: Option<String>,
    pinned_at: Option<SystemTime>,
}

impl Authorization {
    /// Reads a v1 or v2 payment under the seller's `requirements`. Where those are `null`, the
    /// payment's own terms count.
    pub fn new(payment: Value, requirements: Value) -> Result<Self, InvalidPayment> {
        Ok(Self::of(Payload::parse(&payment.to_string())?.under(&requirements.to_string())?))
    }

    pub(super) fn of(read: Payload<'_>) -> Self {
        let read = read.respelled();
        let (payment, message) = (read.payment(), read.solana_message().map(Box::new));
        let transfer = message.as_ref().and_then(|message| message.transfer);
        Self {
            scheme: payment.scheme,
            network: network::chain(&payment.network).to_owned(),
            asset: payment.asset.or_else(|| Some(bs58::encode(transfer?.mint?).into_string())),
            amount: payment.amount.or_else(|| Some(transfer?.amount.to_string())),
            charge: None,
            recipient: payment.recipient,
            payer: payment.payer,
            digest: Key::from_bytes(payment.digest),
            spends: payment.spend.ok().map(|spend| spend.key),
            rail: read.rail(),
            message,
            expires_at: read.expires_at(),
            payload: read.signed().to_value(),
            transaction: None,
            pinned_at: None,
        }
    }

    /// Sets [`charge`](Self::charge).
    #[must_use]
    pub fn with_charge(mut self, amount: impl Into<String>) -> Self {
        self.charge = Some(amount.into());
        self
    }

    /// Sets [`transaction`](Self::transaction).
    #[must_use]
    pub fn with_transaction(mut self, hash: impl Into<String>) -> Self {
        self.transaction = Some(hash.into());
        self
    }

    /// Sets [`pinned_at`](Self::pinned_at).
    #[must_use]
    pub fn with_pinned_at(mut self, time: SystemTime) -> Self {
        self.pinned_at = Some(time);
        self
    }

    /// The scheme, such as `exact`.
    pub fn scheme(&self) -> &str {
        &self.scheme
    }

    /// The network in CAIP-2 form, such as `eip155:8453`. An unknown v1 name stays as it is.
    pub fn network(&self) -> &str {
        &self.network
    }

    /// The token. A v1 payment on a plain route shows it only on Solana.
    pub fn asset(&self) -> Option<&str> {
        self.asset.as_deref()
    }

    /// The amount in the token's smallest unit. For `upto` it is the charge on a guarded route, and
    /// the ceiling anywhere else.
    pub fn amount(&self) -> Option<&str> {
        self.amount.as_deref()
    }

    /// The amount in the settle request, where a guard saw one. Under `upto`, a smaller transfer
    /// does not pay for the purchase.
    pub fn charge(&self) -> Option<&str> {
        self.charge.as_deref()
    }

    /// Who is paid.
    pub fn recipient(&self) -> Option<&str> {
        self.recipient.as_deref()
    }

    /// Who pays, on EVM chains and on Solana. A smart wallet on Solana does not show it.
    pub fn payer(&self) -> Option<&str> {
        self.payer.as_deref()
    }

    /// Tells this signed payment from any other. The order of its keys and the case of its hex do not count.
    pub fn digest(&self) -> Key {
        self.digest
    }

    /// The signed part of the payment, whose form depends on the scheme and the network.
    pub fn payload(&self) -> &Value {
        &self.payload
    }

    /// What its transaction says, if it is a payment on Solana and on a [known rail](Self::is_on_known_rail).
    pub fn solana_message(&self) -> Option<&Message> {
        self.message.as_deref()
    }

    /// Whether it is of a kind that is known to settle only once, and to show on its token's chain. Those are
    /// EIP-3009 and Permit2 transfers, and Solana's legacy and version 0 transactions. Later releases may
    /// know more.
    ///
    /// It is `false` for a payment that only has that shape, such as one through Circle Gateway. The
    /// token's state proves nothing about those.
    pub fn is_on_known_rail(&self) -> bool {
        self.rail != Rail::Opaque
    }

    /// When it stops being valid, on EVM chains. Only the chain's own clock proves that it has.
    pub fn expires_at(&self) -> Option<SystemTime> {
        SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(self.expires_at?))
    }

    /// A transaction that a facilitator named for it. This is a hint: it may have failed.
    pub fn transaction(&self) -> Option<&str> {
        self.transaction.as_deref()
    }

    /// A time, on some machine's clock, shortly before it was first presented. This is a hint.
    pub fn pinned_at(&self) -> Option<SystemTime> {
        self.pinned_at
    }

    /// What it is charged, where that is known.
    pub(crate) fn known_charge(&self) -> Option<&str> {
        if is_ceiling(&self.scheme) { self.charge() } else { self.amount() }
    }

    /// What it uses up, where that is known to pay only once.
    pub(crate) fn spends(&self) -> Option<Key> {
        self.is_on_known_rail().then(|| self.spends.unwrap_or(self.digest))
    }

    pub(crate) fn from_payment(json: &str) -> Result<Self, InvalidPayment> {
        Payload::parse(&mend_json(json.as_bytes())).map(Self::of)
    }

    /// Reads the body of a facilitator's `POST /verify` or `POST /settle`.
    pub fn from_request(json: &str) -> Result<Self, InvalidPayment> {
        let read = read_call(json, Self::of)?;
        Ok(Self { charge: read.amount.clone(), ..read })
    }
}

/// Whether a payment of this scheme names only the most that it can be charged.
pub(crate) fn is_ceiling(scheme: &str) -> bool {
    scheme == "upto"
}
