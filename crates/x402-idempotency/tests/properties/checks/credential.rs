//! The parser of MPP credentials.

use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE, URL_SAFE_NO_PAD},
};
use http::{HeaderMap, HeaderValue};
use serde_json::{Value, json};
use x402_idempotency::{
    Authorization,
    mpp::{Credential, has_challenge, has_credential, receipt_in},
};

use super::{dice::Dice, json::Json, plain_layer};

const NAMES: [&str; 2] = ["authorization", "payment-authorization"];

/// A credential and the x402 payment that has its authorization are one payment, however each is spelled.
pub fn same_as_its_x402_payment(bytes: &[u8]) {
    let dice = &mut Dice(bytes);
    let token = base64(Json::of(&credential(&request())).spell(dice).as_bytes(), dice);
    let others = dice.pick(&[None, Some("Bearer a"), Some("Payments b")]);
    let value =
        [others, Some(&format!("{}{}{token} ", dice.any_case("Payment"), dice.pick(&[" ", "\t", "  "])))]
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .join(dice.pick(&[",", " , "]));
    let name = dice.pick(&NAMES);
    let mut headers = HeaderMap::from_iter([(name.parse().unwrap(), value.parse().unwrap())]);

    let read = Credential::read(&headers).unwrap().unwrap().authorization().unwrap();
    let same = Authorization::new(payment(), Value::Null).unwrap();
    let terms = |it: &Authorization| {
        [Some(it.scheme()), Some(it.network()), it.asset(), it.amount(), it.recipient(), it.payer()]
            .map(|term| term.map(String::from))
    };
    assert_eq!((terms(&read), read.digest(), read.payload()), (terms(&same), same.digest(), same.payload()));
    assert!(read.is_on_known_rail());

    assert_eq!(Credential::remove(&mut headers)[name], value);
    assert_eq!(headers.get(name).map(|rest| rest.to_str().unwrap()), others);
}

/// Anything is refused, or read as a JSON library reads it. Only a whole `evm` authorization is protected.
pub fn read_or_refused(bytes: &[u8]) {
    let dice = &mut Dice(bytes);
    let (mut request, wrong) = (request(), serde_json::from_str(&Json::any(dice, 1).spell(dice)).unwrap());
    let change = dice.pick(&["", "/amount", "/currency", "/methodDetails", "/methodDetails/chainId"]);
    let mut whole = match dice.below(3) {
        0 => credential(&request),
        1 => {
            *request.pointer_mut(change).unwrap() = wrong;
            credential(&request)
        }
        _ => {
            let mut whole = credential(&request);
            let places = [
                "/challenge",
                "/challenge/method",
                "/challenge/intent",
                "/payload",
                "/payload/type",
                "/payload/nonce",
            ];
            *whole.pointer_mut(dice.pick(&places)).unwrap() = wrong;
            whole
        }
    }
    .to_string()
    .into_bytes();
    dice.splice(&mut whole);
    let mut value = format!("Payment {}", base64(&whole, dice)).into_bytes();
    let is_intact = dice.below(8) < 7;
    if !is_intact {
        dice.splice(&mut value);
    }
    let Ok(value) = HeaderValue::from_bytes(&value) else { return };
    let names = [dice.pick(&NAMES), "www-authenticate"];
    let mut headers = HeaderMap::from_iter(names.map(|name| (name.parse().unwrap(), value.clone())));
    headers.insert("payment-receipt", base64(&whole, dice).parse().unwrap());

    let read = Credential::read(&headers);
    assert_eq!(has_credential(&headers), !matches!(read, Ok(None)));
    assert_eq!(has_credential(&headers), has_challenge(&headers));
    assert!(receipt_in(&headers).is_none_or(|receipt| receipt.is_success()));
    if let Ok(Some(credential)) = read {
        let json = credential.as_json();
        assert!(
            !is_intact || serde_json::from_slice::<Value>(&whole).ok().is_none_or(|theirs| theirs == *json)
        );
        let kind = [&json["challenge"]["method"], &json["challenge"]["intent"], &json["payload"]["type"]];
        let payment = credential.authorization();
        let is_protected = payment.as_ref().is_some_and(|it| ["exact", "upto"].contains(&it.scheme()));
        assert!(!is_protected || kind == ["evm", "charge", "authorization"]);
        assert!(
            payment.filter(|_| is_protected).is_none_or(|it| it.payer() == json["payload"]["from"].as_str())
        );
    }
    Credential::remove(&mut headers);
    assert!(!has_credential(&headers));
}

fn payment() -> Value {
    let mut payment = plain_layer::payment();
    let authorization = &mut payment["payload"]["authorization"];
    for field in ["from", "to", "value", "validAfter", "validBefore", "nonce"] {
        authorization[field] = authorization[field].as_str().unwrap_or("1").into();
    }
    payment
}

fn request() -> Value {
    let terms = &payment()["accepted"];
    let chain: u64 = terms["network"].as_str().unwrap()["eip155:".len()..].parse().unwrap();
    json!({ "amount": terms["amount"], "currency": terms["asset"], "recipient": terms["payTo"], "methodDetails": { "chainId": chain } })
}

fn credential(request: &Value) -> Value {
    let signed = &payment()["payload"];
    let mut payload = signed["authorization"].clone();
    (payload["type"], payload["signature"]) = ("authorization".into(), signed["signature"].clone());
    let request = URL_SAFE_NO_PAD.encode(request.to_string());
    json!({ "challenge": { "id": "a", "method": "evm", "intent": "charge", "request": request }, "payload": payload, "source": "did:x" })
}

fn base64(json: &[u8], dice: &mut Dice<'_>) -> String {
    dice.pick(&[URL_SAFE_NO_PAD, URL_SAFE, STANDARD]).encode(json)
}
