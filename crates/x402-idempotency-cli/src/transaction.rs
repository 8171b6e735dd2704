//! Reads a transaction hash as people paste it.

use x402_idempotency::{Authorization, operator::Inspection};

use crate::{pasted::Kind, report::nonce};

const SOLANA_SIGNATURE_BYTES: usize = 64;

/// The hash as its network writes it. No message repeats the text, which could be a mispasted secret.
pub fn read(text: &str, purchase: &Inspection) -> Result<String, String> {
    let authorization = purchase.authorization();
    let network = authorization.as_ref().map_or("", Authorization::network);
    // A payment that settles off the chain can be named by something other than a hash.
    let hash =
        for_network(text, network, authorization.as_ref().is_some_and(Authorization::is_on_known_rail))?;
    // `show` prints these beside the transaction, and they have its form.
    let is_same = |other: &str| hex_digits(other).eq_ignore_ascii_case(hex_digits(&hash));
    if is_same(&purchase.key().to_string()) {
        return Err("that is the purchase's key, not a transaction".into());
    }
    if authorization.as_ref().and_then(nonce).is_some_and(|nonce| is_same(&nonce)) {
        return Err("that is the authorization's nonce, not a transaction".into());
    }
    Ok(hash)
}

pub fn for_network(text: &str, network: &str, is_on_chain: bool) -> Result<String, String> {
    let text = Kind::Transaction.unwrap_link(text);
    let is_evm = is_on_chain && (network.starts_with("eip155:") || !network.contains(':'));
    let (is_valid, hash, form) = if network.starts_with("solana") {
        let length = bs58::decode(text).onto(&mut [0; SOLANA_SIGNATURE_BYTES]);
        (length == Ok(SOLANA_SIGNATURE_BYTES), text.to_owned(), "a 64-byte signature in base58")
    } else if is_evm {
        let digits = hex_digits(text).to_ascii_lowercase();
        let is_valid = digits.len() == 64 && digits.bytes().all(|byte| byte.is_ascii_hexdigit());
        (is_valid, format!("0x{digits}"), "64 hex digits, with or without 0x")
    } else {
        let is_valid = (16..=256).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_graphic());
        (is_valid, text.to_owned(), "16 to 256 ASCII characters with no spaces")
    };
    is_valid.then_some(hash).ok_or_else(|| format!("a transaction on this purchase's network is {form}"))
}

fn hex_digits(text: &str) -> &str {
    text.strip_prefix("0x").or(text.strip_prefix("0X")).unwrap_or(text)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn read_on(network: &str, text: &str) -> Option<String> {
        let payload = match network {
            "base" | "eip155:143" | "monad" => json!({ "authorization": {} }),
            _ => json!({ "transaction": "AA==" }),
        };
        let payment = json!({ "x402Version": 1, "scheme": "exact", "network": network, "payload": payload });
        let paid = Authorization::new(payment, Value::Null).unwrap();
        for_network(text, paid.network(), paid.is_on_known_rail()).ok()
    }

    #[test]
    fn each_network_takes_its_own_form_alone() {
        let base58 = |bytes: &[u8]| bs58::encode(bytes).into_string();
        let (hex, signature) = (format!("0x{}", "ab".repeat(32)), base58(&[200; 64]));
        for network in ["base", "eip155:143", "monad"] {
            assert_eq!(read_on(network, &hex), Some(hex.clone()));
            assert_eq!(read_on(network, &signature), None);
        }
        for network in ["solana", "solana-testnet", "solana:EtWTRABZaYq6iMfeYKouRu166VU2xqa1"] {
            assert_eq!(read_on(network, &signature), Some(signature.clone()));
            for other in [&hex, &base58(&[200; 32]), &base58(&[200; 65]), &format!("0{}", &signature[1..])] {
                assert_eq!(read_on(network, other), None, "{other}");
            }
        }
        let id = "0.0.1234@1700000000.123456789";
        assert_eq!(read_on("hedera:mainnet", id).as_deref(), Some(id));
        for other in ["oops", "see the ticket of last week"] {
            assert_eq!(read_on("hedera:mainnet", other), None);
        }
    }
}
