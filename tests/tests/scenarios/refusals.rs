use base64::{Engine, engine::general_purpose::STANDARD};
use e2e::{
    process::eventually,
    shop::{ID, Shop, USUAL, all, modes, plain},
    spy::Failure,
    wire::*,
};
use serde_json::json;
use x402_idempotency::{
    Refusal,
    store::{Fetch, Store, Version, Write},
};

#[tokio::test]
async fn a_missing_or_invalid_identifier_gets_400() {
    for mode in modes(all) {
        let shop = Shop::open(mode).await;
        let mut payment = shop.sign(Some(ID)).await;
        let other = identifier();
        let response = shop.pay(&payment, &[("payment-identifier", &other)]).await;
        assert!(assert_problem(&response, 400, "identifier_invalid", "none").contains("only one"));
        shop.market.store.take_calls();

        for bad in [
            json!(""),
            json!("a".repeat(15)),
            json!("a".repeat(129)),
            json!("with space 0123456789"),
            json!(1234567890123456789_u64),
            json!([other]),
        ] {
            payment["extensions"]["payment-identifier"]["info"]["id"] = bad;
            assert!(
                assert_problem(&shop.pay(&payment, &[]).await, 400, "identifier_invalid", "none")
                    .contains("16 to 128")
            );
        }
        payment["extensions"]["payment-identifier"]["info"]["id"] = json!(null);
        let response = shop.pay(&payment, &[]).await;
        let detail = assert_problem(&response, 400, "identifier_required", "none");
        assert!(detail.contains("Payment-Identifier") && detail.contains("info.id"));
        assert_eq!(
            response.extensions().get::<Refusal>().map(|refusal| refusal.code()),
            Some("identifier_required")
        );
        assert_problem(
            &shop.pay(&payment, &[("payment-identifier", "short")]).await,
            400,
            "identifier_invalid",
            "none",
        );

        assert_eq!(
            (shop.counts(), shop.mock.verify_calls(), shop.market.store.take_calls().len()),
            ((0, 0), 0, 0)
        );
    }
}

#[tokio::test]
async fn identifiers_of_the_shortest_and_longest_length_are_taken() {
    let shop = Shop::open(USUAL).await;
    for id in ["a-_Z0".repeat(3) + "9", "b".repeat(128)] {
        assert_served(&shop.buyer.get("/paid", &id).await.unwrap(), "MISS");
    }
}

#[tokio::test]
async fn an_undecodable_payment_gets_400_even_where_identifiers_are_optional() {
    let shop = Shop::open(USUAL).await;
    let good = shop.sign(Some(ID)).await.to_string();
    let encoded = |json: &str| STANDARD.encode(json);
    let cases = [
        ("%%%".to_owned(), "not base64"),
        (STANDARD.encode([0xff, 0xfe]), "not valid JSON"),
        (String::new(), "not valid JSON"),
        (encoded(&good[..good.len() - 1]), "not valid JSON"),
        (encoded("[]"), "no `payload`"),
        (encoded(r#"{"x402Version":2,"payload":{}}"#), "no scheme"),
        (
            encoded(&good.replacen(r#""signature":"#, r#""signature":"0x","signatur\u0065":"#, 1)),
            "duplicate key",
        ),
        (
            encoded(&good.replacen(r#""signature":"#, r#""permit2Authorization":{},"signature":"#, 1)),
            "two authorizations",
        ),
        (encoded(&(good.clone() + &" ".repeat(48 * 1024))), "over 64 KiB"),
    ];
    for path in ["/paid", "/optional"] {
        for (value, cause) in &cases {
            let response = shop.buyer.send(get(path, &[("payment-signature", value)]), None).await.unwrap();
            let detail = assert_problem(&response, 400, "payment_malformed", "none");
            assert!(detail.contains(cause) && detail.contains("PAYMENT-SIGNATURE"), "{detail}");
        }
        for second in ["payment-signature", "x-payment"] {
            let other = encoded(&shop.sign(Some(ID)).await.to_string());
            let request = get(path, &[("payment-signature", &encoded(&good)), (second, &other)]);
            let response = shop.buyer.send(request, None).await.unwrap();
            assert!(assert_problem(&response, 400, "payment_malformed", "none").contains("more than one"));
        }
    }
    assert_eq!((shop.counts(), shop.mock.verify_calls()), ((0, 0), 0));
}

#[tokio::test]
async fn an_unreachable_or_full_store_refuses_before_any_charge() {
    for mode in modes(all) {
        let shop = Shop::open(mode).await;
        for (failure, code, payment) in
            [(Failure::Refuse, "store_unavailable", "unknown"), (Failure::Full, "store_full", "none")]
        {
            shop.market.store.fail(move |_| Some(failure));
            assert_problem(&shop.buy(&[]).await, 503, code, payment);
        }
        assert_eq!((shop.counts(), shop.mock.verify_calls()), ((0, 0), 0));
        shop.market.store.heal();
        assert_served(&shop.buy(&[]).await, "MISS");
    }
}

#[tokio::test]
async fn a_silent_store_gets_503_within_two_seconds() {
    for mode in modes(all) {
        let shop = Shop::open(mode).await;
        let payment = shop.sign(Some(ID)).await;
        shop.market.store.fail(|_| Some(Failure::Hang));
        tokio::time::pause();
        let start = tokio::time::Instant::now();
        assert_problem(&shop.pay(&payment, &[]).await, 503, "store_unavailable", "unknown");
        assert!(start.elapsed().as_millis() < 2000);
        tokio::time::resume();
        assert_eq!(shop.counts(), (0, 0));
    }
}

#[tokio::test]
async fn a_claim_in_doubt_is_taken_back() {
    for mode in modes(plain) {
        let shop = Shop::open(mode).await;
        shop.market.store.fail_once(Failure::LoseAnswer, |call| call.name == "insert");
        assert_problem(&shop.buy(&[]).await, 503, "store_unavailable", "unknown");
        eventually("the claim to go", async || shop.inspect().await.is_none().then_some(())).await;
        assert_served(&shop.buy(&[]).await, "MISS");
        assert_eq!(shop.counts(), (1, 1));
    }
}

#[tokio::test]
async fn an_unreadable_record_gets_503_and_is_left_alone() {
    type Damage = fn(&mut Vec<u8>);
    let damages: [Damage; 5] = [
        |bytes| bytes[40] ^= 1,
        |bytes| bytes[0] = b'J',
        |bytes| bytes[1] = 2,
        |bytes| bytes.truncate(100),
        Vec::clear,
    ];
    for mode in modes(|mode| !mode.settle_first) {
        for damage in damages {
            let shop = Shop::open(mode).await;
            shop.buy(&[]).await;
            let (key, memory) = (shop.inspect().await.unwrap().key(), &shop.market.store.memory());
            let entry = memory.get(&key, Fetch::Record).await.unwrap().unwrap();
            let (mut bytes, version) = (entry.record().to_vec(), Version::random());
            damage(&mut bytes);
            assert!(
                memory.swap(&key, entry.version(), Write::new(version, bytes.into()).open()).await.unwrap()
            );

            assert_problem(&shop.buy(&[]).await, 503, "store_unavailable", "unknown");
            assert_eq!(shop.outcome().await["code"], "store_unavailable");
            let operator = shop.idempotency.operator();
            assert_eq!(operator.sweep(&shop.mock).await.unwrap().unreadable, 1);
            assert_eq!(operator.unresolved(None).await.unwrap().unreadable(), [key]);
            assert_eq!(memory.get(&key, Fetch::Record).await.unwrap().unwrap().version(), version);
            assert_eq!(shop.counts(), (1, 1));
        }
    }
}

#[tokio::test]
async fn a_refusal_says_where_the_purchase_that_it_names_stands() {
    let shop = Shop::open(USUAL).await;
    let payment = shop.sign(Some(ID)).await;
    shop.pay(&payment, &[]).await;
    let cut_off = get("/paid", &[("payment-signature", "eyJ4NDAy"), ("payment-identifier", ID)]);
    assert_problem(&shop.buyer.send(cut_off, None).await.unwrap(), 400, "payment_malformed", "settled");
    for other in [identifier(), "short".to_owned()] {
        assert_problem(
            &shop.pay(&payment, &[("payment-identifier", &other)]).await,
            400,
            "identifier_invalid",
            "settled",
        );
    }
}
