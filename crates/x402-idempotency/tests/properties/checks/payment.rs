//! The payment parser.

use axum::body::Body;
use base64::{
    Engine,
    engine::general_purpose::{STANDARD, STANDARD_NO_PAD, URL_SAFE, URL_SAFE_NO_PAD},
};
use serde_json::{Value, json};
use x402_idempotency::{Authorization, Purchase, headers};

use super::{
    dice::Dice,
    json::{ALPHABET, Json, quote},
    plain_layer::{self, IDENTIFIER, PlainLayer},
};

/// Every object of [`plain_layer::payment`].
const OBJECTS: [&str; 5] = ["", "/accepted", "/accepted/extra", "/payload", "/payload/authorization"];

pub const LOOSE: [&[u8]; 7] =
    [br#""\ud83d""#, br#"{"\udc00a":1}"#, b"1e999", b"[-1E+400]", b"NaN", b"-Infinity", b"\"caf\xe9\""];

/// Junk gets 400 and goes no further. Anything else means to the layer what it means to a JSON library.
pub fn read_or_refused(bytes: &[u8]) {
    let dice = &mut Dice(bytes);
    let mut json = any_payment(dice).to_string().into_bytes();
    dice.splice(&mut json);
    let mut header = base64(&json, dice).into_bytes();
    let is_intact = dice.below(8) < 7;
    if !is_intact {
        dice.splice(&mut header);
    }
    let Ok(request) = plain_layer::with_header(header).body(Body::empty()) else { return };
    PlainLayer::run(async |layer| {
        let answer = layer.send(request).await;
        if answer.status == 400 {
            assert!(layer.paywall_calls() == 0 && layer.shelf.entry().is_none());
            let is_readable =
                parse(&json).is_some_and(|value| Authorization::new(value, Value::Null).is_ok());
            let detail = answer.problem()["detail"].to_string();
            let has_cause = ["duplicate key", "identifier"].iter().any(|cause| detail.contains(cause));
            assert!(!(is_intact && is_readable) || has_cause, "{detail}");
            return;
        }
        assert_eq!(answer.outcome(), "MISS");
        let seen = layer.reached.lock().unwrap()[0].clone();
        let forwarded = STANDARD.decode(&seen.headers[headers::PAYMENT_SIGNATURE]).unwrap();
        assert!(!is_intact || forwarded == json);
        let Some(value) = parse(&forwarded) else { return };
        let authorization = Authorization::new(value.clone(), Value::Null).unwrap();
        assert_eq!(seen.extensions.get::<Purchase>().unwrap().payer(), authorization.payer());
        assert_eq!(authorization.payload(), &value["payload"]);
        if value["x402Version"] == 2 {
            assert_eq!(authorization.scheme(), value["accepted"]["scheme"]);
            let amount = value["accepted"]["amount"].as_str();
            assert!(amount.is_none() || amount == authorization.amount());
        }
        let retry = plain_layer::paying(value.to_string()).body(Body::empty()).unwrap();
        assert_eq!(layer.send(retry).await.outcome(), "HIT");
    });
}

/// Base64, key order, spacing, escapes, hex case, and null or unknown fields do not count.
pub fn respelling_replays(bytes: &[u8]) {
    let dice = &mut Dice(bytes);
    let mut payment = plain_layer::payment();
    for pointer in ["/accepted/asset", "/accepted/payTo", "/payload/authorization/from"] {
        let address = payment.pointer_mut(pointer).unwrap();
        *address = format!("0x{}", dice.any_case(&address.as_str().unwrap()[2..])).into();
    }
    for pointer in OBJECTS {
        let unknown = serde_json::from_str(&Json::any(dice, 1).spell(dice)).unwrap();
        payment.pointer_mut(pointer).unwrap()[dice.text(ALPHABET)] = unknown;
    }
    payment["extensions"] = dice.pick(&[
        Value::Null,
        json!({ "payment-identifier": null }),
        json!({ "payment-identifier": { "info": { "id": null } } }),
        json!({ "payment-identifier": { "info": { "id": IDENTIFIER } } }),
    ]);
    let header = base64(Json::of(&payment).spell(dice).as_bytes(), dice);
    PlainLayer::run(async |layer| {
        let first = plain_layer::paying(plain_layer::payment().to_string()).body(Body::empty()).unwrap();
        assert_eq!(layer.send(first).await.outcome(), "MISS");
        let retry = layer.send(plain_layer::with_header(header).body(Body::empty()).unwrap()).await;
        assert_eq!(retry.outcome(), "HIT", "{retry:?}");
    });
}

/// What Python or JavaScript reads, and serde does not. The paywall gets the buyer's own JSON.
pub fn loose_spelling_is_read(bytes: &[u8]) {
    let dice = &mut Dice(bytes);
    let mut payment = plain_layer::payment();
    payment.pointer_mut(dice.pick(&OBJECTS)).unwrap()["loose"] = "here".into();
    let text = payment.to_string();
    let (before, after) = text.split_once(r#""here""#).unwrap();
    let json =
        [dice.pick(&["", "\u{feff}"]).as_bytes(), before.as_bytes(), dice.pick(&LOOSE), after.as_bytes()]
            .concat();
    let mut header = base64(&json, dice);
    for _ in 0..dice.below(4) {
        header.insert(dice.below(header.len() + 1), dice.pick(&[' ', '\t', '*', '"', '.']));
    }
    PlainLayer::run(async |layer| {
        let first = layer.send(plain_layer::with_header(header).body(Body::empty()).unwrap()).await;
        assert_eq!(first.outcome(), "MISS", "{first:?}");
        let seen = layer.reached.lock().unwrap()[0].clone();
        assert_eq!(STANDARD.decode(&seen.headers[headers::PAYMENT_SIGNATURE]).unwrap(), json);
        let retry = plain_layer::paying(plain_layer::payment().to_string()).body(Body::empty()).unwrap();
        assert_eq!(layer.send(retry).await.outcome(), "HIT");
    });
}

/// Decoders disagree on which duplicate wins, however the two are spelled.
pub fn duplicate_key_is_refused(bytes: &[u8]) {
    let dice = &mut Dice(bytes);
    let mut payment = plain_layer::payment();
    let object = payment.pointer_mut(dice.pick(&OBJECTS)).unwrap().as_object_mut().unwrap();
    let key = dice.pick(&object.keys().cloned().collect::<Vec<_>>());
    object.insert("twin".into(), Value::Null);
    let twin = format!("{}:{}", quote(&key, dice), Json::any(dice, 2).spell(dice));
    let json = payment.to_string().replace(r#""twin":null"#, &twin);
    PlainLayer::run(async |layer| {
        let answer = layer.send(plain_layer::paying(json).body(Body::empty()).unwrap()).await;
        assert_eq!((answer.outcome().as_str(), layer.paywall_calls()), ("payment_malformed", 0));
    });
}

/// v2, v1, Permit2 or an unknown rail, perhaps with one field of any type.
fn any_payment(dice: &mut Dice<'_>) -> Value {
    let mut payment = plain_layer::payment();
    let payload = payment["payload"].clone();
    match dice.below(5) {
        0 => payment["extensions"] = json!({ "payment-identifier": { "info": { "id": IDENTIFIER } } }),
        1 => payment = json!({ "x402Version": 1, "scheme": "exact", "network": "base", "payload": payload }),
        2 => payment["payload"] = json!({ "permit2Authorization": { "from": "0xbe11a", "deadline": "9" } }),
        3 => payment["accepted"]["network"] = "solana:devnet".into(),
        _ => {
            let object = payment.pointer_mut(dice.pick(&OBJECTS)).unwrap().as_object_mut().unwrap();
            let field = dice.below(object.len());
            *object.values_mut().nth(field).unwrap() =
                serde_json::from_str(&Json::any(dice, 1).spell(dice)).unwrap();
        }
    }
    payment
}

fn base64(json: &[u8], dice: &mut Dice<'_>) -> String {
    dice.pick(&[STANDARD, STANDARD_NO_PAD, URL_SAFE, URL_SAFE_NO_PAD]).encode(json)
}

/// `None` also where `serde_json` gives a key a meaning of its own.
fn parse(json: &[u8]) -> Option<Value> {
    serde_json::from_slice(json).ok().filter(|_| !String::from_utf8_lossy(json).contains("$serde_json"))
}
