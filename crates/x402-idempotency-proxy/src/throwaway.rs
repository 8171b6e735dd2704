//! Signs with a wallet that is made for one payment, and so is empty. Some paywalls check a signature by themselves, and
//! call their facilitator only for one that is good.

use alloy_primitives::{Address, U256, keccak256};
use alloy_sol_types::{Eip712Domain, SolStruct, sol};
use k256::ecdsa::SigningKey;
use serde_json::Value;

sol! {
    struct TransferWithAuthorization {
        address from;
        address to;
        uint256 value;
        uint256 validAfter;
        uint256 validBefore;
        bytes32 nonce;
    }
}

/// Makes an EIP-3009 `authorization` that of a new wallet, and returns its signature. `terms` are an x402 offer's.
pub(crate) fn sign_anew(authorization: &mut Value, terms: &Value, network: &str) -> Option<String> {
    let key = SigningKey::from_slice(&rand::random::<[u8; 32]>()).ok()?;
    let from = Address::from_word(keccak256(&key.verifying_key().to_encoded_point(false).as_bytes()[1..]));
    let number = |name| authorization[name].as_str()?.parse::<U256>().ok();
    let transfer = TransferWithAuthorization {
        from,
        to: authorization["to"].as_str()?.parse().ok()?,
        value: number("value")?,
        validAfter: number("validAfter")?,
        validBefore: number("validBefore")?,
        nonce: authorization["nonce"].as_str()?.parse().ok()?,
    };
    let named = |name| Some(terms["extra"][name].as_str()?.to_owned().into());
    let domain = Eip712Domain::new(
        named("name"),
        named("version"),
        Some(network.strip_prefix("eip155:")?.parse().ok()?),
        Some(terms["asset"].as_str()?.parse().ok()?),
        None,
    );
    let (signature, parity) = key.sign_prehash_recoverable(&transfer.eip712_signing_hash(&domain).0).ok()?;
    authorization["from"] = from.to_string().into();
    Some(format!("0x{}{:02x}", hex::encode(signature.to_bytes()), 27 + parity.to_byte()))
}
