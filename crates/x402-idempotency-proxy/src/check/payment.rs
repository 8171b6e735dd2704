//! Makes up a payment for an offer. It is from a wallet that holds nothing, and is signed only under EIP-3009.

use std::time::{Duration, SystemTime};

use alloy_primitives::{Address, B256, keccak256};
use base64::{Engine, engine::general_purpose::STANDARD};
use http::{HeaderMap, HeaderName, header::AUTHORIZATION};
use serde_json::{Value, json};
use x402_idempotency::{
    Authorization,
    headers::{PAYMENT_SIGNATURE, X_PAYMENT},
    mpp::Credential,
};

use super::offer::Offer;
use crate::throwaway::sign_anew;

const VALID_FOR: Duration = Duration::from_secs(60);
const TOKEN_PROGRAM: &str = "TokenkegQfeZyiNwAJbNbGKPFXCWuBvf9Ss623VQ5DA";
const TRANSFER_CHECKED: u8 = 12;

/// The header that carries it.
pub(super) fn headers(offer: &Offer) -> Option<HeaderMap> {
    let expiry = (SystemTime::now() + VALID_FOR).duration_since(SystemTime::UNIX_EPOCH).ok()?.as_secs();
    let mut payload = payload(offer, expiry)?;
    let header = if let Some(challenge) = &offer.mpp {
        let mut flat = payload["authorization"].take();
        flat["nonce"] =
            keccak256(json!([challenge["id"], challenge["realm"]]).to_string()).to_string().into();
        flat["signature"] = sign_anew(&mut flat, &offer.terms, &offer.network)?.into();
        flat["type"] = "authorization".into();
        let name = challenge["header"].as_str().and_then(|name| HeaderName::try_from(name).ok());
        (
            name.unwrap_or(AUTHORIZATION),
            Credential::header(&json!({ "challenge": challenge, "payload": flat })),
        )
    } else {
        let payment = payment(offer, payload);
        let name = if payment["x402Version"] == 1 { X_PAYMENT } else { PAYMENT_SIGNATURE };
        (name, STANDARD.encode(payment.to_string()).try_into().ok()?)
    };
    Some(HeaderMap::from_iter([header]))
}

/// One that a node can prove was never settled.
pub(super) fn expired(offer: &Offer) -> Option<Authorization> {
    let unpaid = Authorization::new(payment(offer, payload(offer, 1)?), offer.terms.clone()).ok()?;
    Some(unpaid.with_pinned_at(SystemTime::now()))
}

fn payment(Offer { challenge, terms, .. }: &Offer, payload: Value) -> Value {
    if challenge["x402Version"] == 1 {
        return json!({ "x402Version": 1, "scheme": terms["scheme"], "network": terms["network"], "payload": payload });
    }
    let mut payment = json!({ "x402Version": 2, "accepted": terms, "payload": payload });
    for echoed in ["resource", "extensions"].into_iter().filter(|name| !challenge[name].is_null()) {
        payment[echoed] = challenge[echoed].clone();
    }
    payment
}

fn payload(Offer { terms, network, .. }: &Offer, expiry: u64) -> Option<Value> {
    let amount = terms["amount"].as_str().or(terms["maxAmountRequired"].as_str())?;
    if network.starts_with("solana:") {
        return Some(
            json!({ "transaction": STANDARD.encode(solana_transaction(terms, amount.parse().ok()?)?) }),
        );
    }
    let (from, expiry) = (Address::from(rand::random::<[u8; 20]>()).to_string(), expiry.to_string());
    if terms["scheme"] == "upto" || terms["extra"]["assetTransferMethod"] == "permit2" {
        let authorization = json!({
            "from": from, "spender": from, "nonce": rand::random::<u128>().to_string(), "deadline": expiry,
            "permitted": { "token": terms["asset"], "amount": amount },
            "witness": { "to": terms["payTo"], "validAfter": "0", "facilitator": terms["extra"]["facilitatorAddress"] },
        });
        return Some(
            json!({ "signature": format!("0x{}", "00".repeat(65)), "permit2Authorization": authorization }),
        );
    }
    let mut authorization = json!({
        "from": from, "to": terms["payTo"], "value": amount, "validAfter": "0", "validBefore": expiry,
        "nonce": B256::from(rand::random::<[u8; 32]>()).to_string(),
    });
    let signature = sign_anew(&mut authorization, terms, network)?;
    Some(json!({ "signature": signature, "authorization": authorization }))
}

/// A legacy transaction with one `TransferChecked`, between accounts that do not exist.
fn solana_transaction(terms: &Value, amount: u64) -> Option<Vec<u8>> {
    let address = |text: &str| <[u8; 32]>::try_from(bs58::decode(text).into_vec().ok()?).ok();
    let fee_payer = terms["extra"]["feePayer"].as_str().and_then(address).unwrap_or_else(rand::random);
    let [payer, source, destination, blockhash] = rand::random::<[[u8; 32]; 4]>();
    let accounts =
        [fee_payer, payer, source, destination, address(terms["asset"].as_str()?)?, address(TOKEN_PROGRAM)?];
    let (signatures, header) = ([&[2][..], &[0; 128]].concat(), [2, 1, 2, accounts.len() as u8]);
    let transfer = [&[1, 5, 4, 2, 4, 3, 1, 10, TRANSFER_CHECKED][..], &amount.to_le_bytes(), &[6]].concat();
    Some([&signatures, &header[..], accounts.as_flattened(), &blockhash, &transfer].concat())
}
