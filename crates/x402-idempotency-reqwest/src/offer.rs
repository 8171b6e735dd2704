//! Offers that must not reach a signer.
//!
//! The signers for `exact` and `upto` on EVM chains overlook the parts of `extra` that they do not know. They
//! would sign a transfer of the token for an offer that asks for something else, and whoever holds that signature
//! can take the money although the seller's paywall refuses it.

use serde::Deserialize;
use x402_types::proto::OriginalJson;

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub(crate) enum Unsupported {
    #[error("is to be signed for another contract than its token, as Circle Gateway's are")]
    Contract,
    #[error("has an `assetTransferMethod` that this buyer cannot use for its scheme and version")]
    Method,
    #[error("has a malformed `scheme`, `network`, `asset` or `extra`")]
    Malformed,
}

#[derive(Deserialize)]
struct Kind {
    scheme: String,
    network: String,
}

#[derive(Deserialize)]
struct Terms {
    asset: String,
    extra: Option<Extra>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Extra {
    verifying_contract: Option<String>,
    asset_transfer_method: Option<String>,
}

/// Other schemes and networks pass, since only a signer that was written for them accepts them.
pub(crate) fn check(offer: &OriginalJson, is_v1: bool) -> Result<(), Unsupported> {
    let Kind { scheme, network } = serde_json::from_str(offer.0.get()).map_err(|_| Unsupported::Malformed)?;
    let is_evm = network.starts_with("eip155:") || (is_v1 && !network.starts_with("solana"));
    let methods: &[&str] = match scheme.as_str() {
        "exact" if is_evm && is_v1 => &["eip3009"],
        "exact" if is_evm => &["eip3009", "permit2"],
        "upto" if is_evm => &["permit2"],
        _ => return Ok(()),
    };
    let Terms { asset, extra } = serde_json::from_str(offer.0.get()).map_err(|_| Unsupported::Malformed)?;
    let Some(extra) = extra else { return Ok(()) };
    if extra.verifying_contract.is_some_and(|contract| digits(&contract) != digits(&asset)) {
        return Err(Unsupported::Contract);
    }
    // Letter case counts here, since the signers take `Permit2` for EIP-3009.
    if extra.asset_transfer_method.is_some_and(|method| !methods.contains(&method.as_str())) {
        return Err(Unsupported::Method);
    }
    Ok(())
}

fn digits(address: &str) -> String {
    address.trim().to_ascii_lowercase().trim_start_matches("0x").to_owned()
}

#[cfg(test)]
mod tests {
    use super::{Unsupported::*, *};

    fn verdict(scheme: &str, network: &str, extra: &str) -> Option<Unsupported> {
        let offer =
            format!(r#"{{"scheme":"{scheme}","network":"{network}","asset":"0xAb","extra":{extra}}}"#);
        check(&serde_json::from_str(&offer).unwrap(), !network.contains(':')).err()
    }

    #[test]
    fn contract_must_be_the_token_however_it_is_spelt() {
        for (extra, expected) in [
            ("null", None),
            (r#"{"verifyingContract":null,"fee":1e400}"#, None),
            (r#"{"verifyingContract":" 0XaB "}"#, None),
            (r#"{"verifyingContract":"ab"}"#, None),
            (r#"{"verifyingContract":"0xac"}"#, Some(Contract)),
            (r#"{"verifying\u0043ontract":""}"#, Some(Contract)),
            (r#"{"verifyingContract":171}"#, Some(Malformed)),
            (r#"{"verifyingContract":"0xac","verifyingContract":"0xab"}"#, Some(Malformed)),
        ] {
            for (scheme, network) in [("exact", "eip155:1"), ("exact", "base"), ("upto", "eip155:1")] {
                assert_eq!(verdict(scheme, network, extra), expected, "{scheme} {network} {extra}");
            }
        }
    }

    /// The signers read a list as the fields in their order.
    #[test]
    fn offer_that_is_no_object_is_skipped() {
        let offer = r#"["exact","eip155:1","1","0xab",60,"0xab",{"verifyingContract":"0xac"}]"#;
        assert_eq!(check(&serde_json::from_str(offer).unwrap(), false), Err(Malformed));
    }

    #[test]
    fn method_must_be_one_that_the_scheme_has_in_that_version() {
        for (scheme, network, method, expected) in [
            ("exact", "eip155:1", "eip3009", None),
            ("exact", "eip155:1", "permit2", None),
            ("exact", "eip155:1", "Permit2", Some(Method)),
            ("exact", "eip155:1", "erc7710", Some(Method)),
            ("exact", "base", "eip3009", None),
            ("exact", "base", "permit2", Some(Method)),
            ("upto", "eip155:1", "permit2", None),
            ("upto", "eip155:1", "eip3009", Some(Method)),
            ("escrow", "eip155:1", "its own", None),
            ("exact", "xrpl:0", "its own", None),
            ("exact", "solana", "its own", None),
        ] {
            let extra = format!(r#"{{"assetTransferMethod":"{method}"}}"#);
            assert_eq!(verdict(scheme, network, &extra), expected, "{scheme} {network} {method}");
        }
    }
}
