//! Spellings of one payment, and payments that cannot be read.

use base64::{
    Engine,
    engine::general_purpose::{STANDARD, STANDARD_NO_PAD, URL_SAFE, URL_SAFE_NO_PAD},
};
use e2e::{
    shop::{ID, Shop},
    wire::{assert_problem, assert_replays, assert_served, encode},
};
use serde_json::{Value, json};

fn edited(mut payment: Value, edit: impl FnOnce(&mut Value)) -> String {
    edit(&mut payment);
    encode(&payment)
}

fn upper_hex(value: &mut Value) {
    *value = format!("0x{}", value.as_str().unwrap()[2..].to_uppercase()).into();
}

/// Long enough runs of `?` and `>` to need both of the characters on which the alphabets differ,
/// and of a length that needs padding.
fn awkward(mut payment: Value) -> String {
    payment["note"] = "??????>>>>>>".into();
    let json = payment.to_string();
    if json.len().is_multiple_of(3) { json + " " } else { json }
}

const SPELLINGS: [fn(Value) -> String; 13] = [
    |payment| encode(&payment).replacen("J", "J *\t", 3),
    |payment| format!("-{}=, junk", STANDARD.encode(awkward(payment))),
    |payment| encode(&payment).trim_end_matches('=').to_owned() + "===",
    |payment| {
        // The last digit has bits to spare, and they are not zero.
        let json = payment.to_string();
        let spaces = " ".repeat(4 - json.len() % 3);
        STANDARD.encode(json + &spaces).replace("IA==", "IB==")
    },
    |payment| STANDARD_NO_PAD.encode(awkward(payment)),
    |payment| URL_SAFE.encode(awkward(payment)),
    |payment| URL_SAFE_NO_PAD.encode(awkward(payment)),
    |payment| STANDARD.encode(format!("{payment:#}\n").replace('\n', "\r\n")),
    |payment| STANDARD.encode(payment.to_string().replace('/', "\\/").replace("order_", "\\u006frder_")),
    |payment| STANDARD.encode(payment.to_string().replace("\"payload\"", "\"p\\u0061yload\"")),
    |payment| {
        let members =
            payment.as_object().unwrap().iter().rev().map(|(key, value)| format!("{key:?}:{value}"));
        STANDARD.encode(format!("{{{}}}", members.collect::<Vec<_>>().join(",")))
    },
    |payment| {
        edited(payment, |payment| {
            payment["resource"] = Value::Null;
            payment["sdk"] = json!({ "name": "other", "weights": [1.5, null] });
            payment["payload"]["permit2Authorization"] = Value::Null;
        })
    },
    |payment| edited(payment, |payment| upper_hex(&mut payment["payload"]["authorization"]["from"])),
];

#[tokio::test]
async fn each_spelling_buys_and_replays() {
    for spell in SPELLINGS {
        for layering in both!() {
            let shop = Shop::new(layering);
            let send = async || shop.send(&[("payment-signature", &spell(shop.sign(Some(ID)).await))]).await;
            let first = send().await;
            assert_served(&first, "MISS");
            assert_replays(&send().await, &first);
            assert_replays(&shop.buy(&[]).await, &first);
            shop.assert_charges_and_runs(1, 1);
        }
    }
}

#[tokio::test]
async fn each_spelling_is_the_same_payload() {
    for layering in both!(.replay_same_payload()) {
        let shop = Shop::new(layering);
        let mut payment = shop.sign(Some(ID)).await;
        let first = shop.pay(&payment, &[]).await;
        for field in
            ["/payload/signature", "/payload/authorization/nonce", "/accepted/asset", "/accepted/payTo"]
        {
            upper_hex(payment.pointer_mut(field).unwrap());
        }
        for spell in SPELLINGS {
            assert_replays(&shop.send(&[("payment-signature", &spell(payment.clone()))]).await, &first);
        }
    }
}

#[tokio::test]
async fn unreadable_payment_gets_400_with_its_cause_even_on_an_optional_route() {
    for layering in both!(.optional()) {
        let shop = Shop::new(layering);
        let payment = shop.sign(Some(ID)).await;
        let (json, good) = (payment.to_string(), encode(&payment));
        let cases = [
            (String::new(), "not valid JSON"),
            (json.clone(), "not base64"),
            (format!("{}{}{}", STANDARD.encode("[\"a"), "--__ ", STANDARD.encode("\"]")), "two ways"),
            (STANDARD.encode(&json[..json.len() - 1]), "not valid JSON"),
            (STANDARD.encode(json.repeat(2)), "not valid JSON"),
            (STANDARD.encode(json.replacen('{', "{\"payload\":{},", 1)), "duplicate key"),
            (STANDARD.encode("[]"), "no `payload`"),
            (edited(payment.clone(), |payment| payment["accepted"]["scheme"] = 7.into()), "no scheme"),
            (
                edited(payment, |payment| payment["payload"]["permit2Authorization"] = json!({})),
                "two authorizations",
            ),
        ];
        for (header, cause) in cases {
            let response = shop.send(&[("payment-signature", &header)]).await;
            let detail = assert_problem(&response, 400, "payment_malformed", "none");
            assert!(detail.contains(cause), "{detail}");
        }
        let other = encode(&shop.sign(Some(ID)).await);
        for second in ["payment-signature", "x-payment"] {
            let response = shop.send(&[("payment-signature", &good), (second, &other)]).await;
            assert!(assert_problem(&response, 400, "payment_malformed", "none").contains("more than one"));
        }
        shop.assert_untouched();
    }
}

#[tokio::test]
async fn same_payment_in_two_headers_is_one_payment() {
    for (second, spell) in
        [("x-payment", encode as fn(&Value) -> String), ("payment-signature", |it| SPELLINGS[3](it.clone()))]
    {
        for layering in both!() {
            let shop = Shop::new(layering);
            let payment = shop.sign(Some(ID)).await;
            let headers = [("payment-signature", &*encode(&payment)), (second, &*spell(&payment))];
            let first = shop.send(&headers).await;
            assert_served(&first, "MISS");
            assert_replays(&shop.send(&headers).await, &first);
            shop.assert_charges_and_runs(1, 1);
        }
    }
}
