//! Solana's `exact` scheme. One authorization is one message.
//!
//! Format version 1 took these payments as opaque, and its replicas may share the store. So their digests and
//! fingerprints stay as they were, and the old binding is written beside the new one.

use super::{
    super::{
        encoding,
        fields::Field,
        network,
        payment::Payment,
        solana::{Address, Message, Transaction},
    },
    Spend, opaque,
};
use crate::base::{Domain, Hasher, Key, json};

/// The message, if every decoder would read the same one from the payment.
pub(super) fn message(payment: &Payment<'_>) -> Option<Message> {
    let bytes = encoding::decode(text(payment)?.as_bytes())?;
    Transaction::read(&bytes).filter(|read| read.to_bytes() == bytes).map(|read| read.message)
}

/// A spelling that only some facilitators read is bound by its message too, or it would escape the binding.
pub(super) fn spend(payment: &Payment<'_>) -> Option<Spend> {
    let transaction = Transaction::read(&encoding::decode_loosely(text(payment)?)?)?;
    // The blockhash ties a message to its network.
    let key = Hasher::new(Domain::Binding).field("solana").field(&transaction.message.bytes).finish();
    // Where an older replica has bound the payment that this one may be an altered copy of.
    let usual = encoding::encode_text(&transaction.without_fee_payer_signature().to_bytes());
    let usual = opaque::binding(json::digest(&format!(r#"{{"transaction":"{usual}"}}"#)).ok()?);
    let as_sent = opaque::binding(opaque::payload_digest(payment));
    Some(Spend {
        key: Key::from_bytes(key),
        former: Some(usual),
        alias: (as_sent != usual).then_some(as_sent),
        expires_at: None,
    })
}

/// The authority of the message's transfer.
pub(super) fn payer(message: &Message) -> Option<String> {
    Some(bs58::encode(message.transfer?.authority).into_string())
}

/// The payer, unless it is a multisig account or the fee payer, neither of which has signed.
pub(super) fn signer(message: &Message) -> Option<String> {
    payer(message).filter(|_| message.transfer.is_some_and(|it| message.signers.contains(&it.authority)))
}

/// Whether the message surely is not from `payer`, which a facilitator may have named in its own way.
pub(super) fn is_from_another(message: &Message, payer: &str) -> bool {
    let mut address = Address::default();
    bs58::decode(payer).onto(&mut address) == Ok(address.len())
        && message.transfer.is_some_and(|transfer| transfer.authority != address)
        && message.fee_payer != address
        && !message.signers.contains(&address)
}

fn text<'a>(payment: &'a Payment<'_>) -> Option<&'a str> {
    let text = payment.fields.text(Field::Transaction)?;
    let is_exact = payment.fields.text(Field::Scheme) == Some("exact");
    (is_exact && network::is_solana(payment.network())).then_some(text)
}
