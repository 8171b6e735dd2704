//! Solana's `exact` scheme. One authorization is one message.
//!
//! Format version 1 took these payments as opaque. So their digests and fingerprints are those of opaque payments, and
//! the bindings that it wrote are still looked for.

use super::opaque;
use crate::{
    base::{Domain, Hasher, Key, json},
    payment::Spend,
    x402::{
        encoding, network,
        payload::Payload,
        solana::{Address, Message, Transaction},
    },
};

/// The message, if every decoder would read the same one from the payment.
pub(super) fn message(payment: &Payload<'_>) -> Option<Message> {
    let bytes = encoding::decode(text(payment)?.as_bytes())?;
    Transaction::read(&bytes).filter(|read| read.to_bytes() == bytes).map(|read| read.message)
}

/// A spelling that only some facilitators read is bound by its message too, or it would escape the binding.
pub(super) fn spend(payment: &Payload<'_>) -> Option<Spend> {
    let transaction = Transaction::read(&encoding::decode_loosely(text(payment)?)?)?;
    // The blockhash ties a message to its network.
    let key = Hasher::new(Domain::Binding).field("solana").field(&transaction.message.bytes).finish();
    // Where version 1 bound the payment that this one may be an altered copy of.
    let usual = encoding::encode_text(&transaction.without_fee_payer_signature().to_bytes());
    let usual = opaque::binding(json::digest(&format!(r#"{{"transaction":"{usual}"}}"#)).ok()?);
    let as_sent = opaque::binding(opaque::payload_digest(payment));
    Some(Spend {
        key: Key::from_bytes(key),
        alias: None,
        former: [Some(usual), (as_sent != usual).then_some(as_sent)],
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

/// Each account that a facilitator could name as the payer of the message's transfer.
pub(super) fn accounts(message: &Message) -> Option<Vec<Address>> {
    Some([&[message.transfer?.authority, message.fee_payer][..], &message.signers].concat())
}

fn text<'a>(payment: &'a Payload<'_>) -> Option<&'a str> {
    let text = payment.signed()["transaction"].as_str()?;
    let is_exact = payment.scheme() == Some("exact");
    (is_exact && network::is_solana(payment.network())).then_some(text)
}
