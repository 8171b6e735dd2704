//! x402 v1, the `Payment-Identifier` header, and rails that the layer cannot read.

use alloy_signer_local::PrivateKeySigner;
use e2e::{
    paywall::Layering,
    seller::serve,
    shop::{ID, Shop, get},
    wire::{assert_problem, assert_replays, assert_served, encode, header, identifier},
};
use futures_util::future::join_all;
use serde_json::{Value, json};
use x402_chain_eip155::V1Eip155ExactClient;
use x402_idempotency::Idempotency;
use x402_idempotency_testkit::{Fault, price_tag};
use x402_reqwest::X402Client;
use x402_types::{chain::ChainId, proto::v1};

use crate::support::{assert_differs, settings, steered};

pub fn v1_shop(layering: Layering) -> Shop {
    v1_shop_on("base-sepolia", settings().build(), layering)
}

fn v1_shop_on(network: &str, idempotency: Idempotency, layering: Layering) -> Shop {
    let terms = price_tag(1000).requirements;
    let price = v1::PriceTag {
        scheme: terms.scheme,
        pay_to: terms.pay_to,
        asset: terms.asset,
        network: network.into(),
        amount: terms.amount,
        max_timeout_seconds: terms.max_timeout_seconds,
        extra: terms.extra,
        enricher: None,
    };
    Shop::priced(price, idempotency, steered(), layering)
}

#[tokio::test]
async fn stock_v1_client_with_the_header_is_charged_once() {
    for layering in [Layering::Plain(x402_idempotency::Route::new()), guarded!(.require_identifier())] {
        let shop = v1_shop(layering);
        let url = serve(shop.app.clone()).await + "/paid";
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        let payer = X402Client::new().register(V1Eip155ExactClient::new(PrivateKeySigner::random()));
        let client = reqwest_middleware::ClientBuilder::new(client).with(payer).build();
        assert_eq!(client.get(&url).send().await.unwrap().status(), 400);

        let mut bodies = Vec::new();
        for mark in ["MISS", "HIT"] {
            let response = client.get(&url).header("payment-identifier", ID).send().await.unwrap();
            assert_eq!(response.headers()["x-payment-identifier-cache"], mark);
            assert!(x402_idempotency::Receipt::from_headers(response.headers()).unwrap().is_success());
            bodies.push(response.bytes().await.unwrap());
        }
        assert_eq!(bodies[0], bodies[1]);
        shop.assert_charges_and_runs(1, 1);
    }
}

#[tokio::test]
async fn v1_terms_are_read_from_the_authorization() {
    for layering in both!() {
        let shop = v1_shop(layering);
        assert_served(&shop.pay(&shop.sign(Some(ID)).await, &[]).await, "MISS");
        for (field, part) in [("value", "amount"), ("to", "recipient"), ("from", "payer")] {
            let mut payment = shop.sign(Some(ID)).await;
            payment["payload"]["authorization"][field] = "0x99".into();
            assert_differs(&shop.pay(&payment, &[]).await, &[part]);
        }
    }
}

#[tokio::test]
async fn refused_v1_payment_gets_the_challenge_and_leaves_the_identifier_free() {
    for layering in both!() {
        let shop = v1_shop(layering);
        shop.mock.fail_verify(Fault::Refuse("insufficient_funds"));
        assert_eq!(shop.pay(&shop.sign(Some(ID)).await, &[]).await.status(), 402);
        assert_served(&shop.pay(&shop.sign(Some(ID)).await, &[]).await, "MISS");
        shop.assert_charges_and_runs(1, 1);
    }
}

#[tokio::test]
async fn lost_v1_settlement_is_recovered_with_a_receipt_where_v1_clients_look() {
    let shop = v1_shop(guarded!());
    shop.mock.fail_settle(Fault::LoseAnswer);
    assert_problem(&shop.pay(&shop.sign(Some(ID)).await, &[]).await, 503, "payment_unresolved", "unknown");
    let retry = shop.pay(&shop.sign(Some(ID)).await, &[]).await;
    assert_served(&retry, "HIT");
    assert_ne!(header(&retry, "x-payment-response"), "");
    shop.assert_charges_and_runs(1, 1);
}

#[tokio::test]
async fn v1_payment_on_a_newer_network_is_resolved_on_its_chain_and_bound_across_versions() {
    for (name, id) in [("monad", "143"), ("monad-testnet", "10143"), ("megaeth", "4326"), ("flare", "14")] {
        let shop = v1_shop_on(name, settings().build(), guarded!());
        let payment = shop.sign(Some(ID)).await;
        shop.mock.fail_settle(Fault::LoseAnswer);
        assert_eq!(shop.pay(&payment, &[]).await.status(), 503);
        let page = shop.idempotency.operator().unresolved(None).await.unwrap();
        assert_eq!(page.purchases()[0].authorization().unwrap().network(), format!("eip155:{id}"));
        assert_served(&shop.pay(&shop.sign(Some(ID)).await, &[]).await, "HIT");

        let mut price = price_tag(1000);
        price.requirements.network = ChainId::new("eip155", id);
        let v2_shop = Shop::priced(price, shop.idempotency.clone(), steered(), guarded!());
        let mut as_v2 = v2_shop.sign(Some(&identifier())).await;
        as_v2["payload"] = payment["payload"].clone();
        assert_problem(&v2_shop.pay(&as_v2, &[]).await, 409, "authorization_reused", "unknown");
    }
}

#[tokio::test]
async fn buyer_may_change_version_between_tries() {
    for layering in both!() {
        let shop = v1_shop(layering);
        let first = shop.pay(&shop.sign(Some(ID)).await, &[]).await;
        let mut v2 = Shop::new(guarded!()).sign(Some(ID)).await;
        v2["payload"]["authorization"]["from"] = shop.buyer.payer().into();
        assert_replays(&shop.pay(&v2, &[]).await, &first);
    }
}

#[tokio::test]
async fn header_and_extension_name_the_same_purchase_and_must_agree() {
    for layering in both!() {
        let shop = Shop::new(layering);
        let send = async |in_payment, in_header| {
            let payment = encode(&shop.sign(in_payment).await);
            shop.send(&[("payment-signature", &payment), ("payment-identifier", in_header)]).await
        };
        assert_problem(&send(Some(ID), "another_0123456789").await, 400, "identifier_invalid", "none");
        shop.assert_untouched();
        let first = send(None, ID).await;
        assert_served(&first, "MISS");
        assert_replays(&send(Some(ID), ID).await, &first);
        assert_replays(&shop.buy(&[]).await, &first);
    }
}

const RAILS: [(&str, &str); 2] = [("solana", "EtWTRABZaYq6iMfeYKouRu166VU2xqa1"), ("future", "main")];

fn rail_shop((namespace, reference): (&str, &str), layering: Layering) -> Shop {
    let mut price = price_tag(1000);
    price.requirements.network = ChainId::new(namespace, reference);
    price.requirements.pay_to = "SeLLer1111111111111111111111111111111111111".into();
    price.requirements.asset = "Token11111111111111111111111111111111111111".into();
    Shop::priced(price, settings().build(), steered(), layering)
}

async fn opaque_payment(shop: &Shop, id: &str) -> Value {
    let mut payment = shop.sign(Some(id)).await;
    payment["payload"] = json!({ "transaction": encode(&identifier().into()) });
    payment
}

#[tokio::test(start_paused = true)]
async fn unknown_rail_gets_single_flight_and_replay() {
    for rail in RAILS {
        for layering in both!() {
            let shop = rail_shop(rail, layering);
            let buy = async || {
                let payment = opaque_payment(&shop, ID).await;
                shop.buyer.send(get(&[("x-test-delay-ms", "500")]), Some(&payment)).await.unwrap()
            };
            let responses = join_all((0..20).map(|_| buy())).await;
            let mut later = opaque_payment(&shop, ID).await;
            later["accepted"]["extra"] = json!({ "recentBlockhash": "new with each challenge" });
            let later = shop.pay(&later, &[]).await;
            assert_served(&later, "HIT");
            assert!(responses.iter().all(|response| response.body() == later.body()));
            shop.assert_charges_and_runs(1, 1);
        }
    }
}

#[tokio::test]
async fn case_counts_in_base58() {
    let shop = rail_shop(RAILS[0], guarded!());
    let mut payment = opaque_payment(&shop, ID).await;
    assert_served(&shop.pay(&payment, &[]).await, "MISS");
    payment["accepted"]["payTo"] = payment["accepted"]["payTo"].as_str().unwrap().replace('S', "s").into();
    assert_differs(&shop.pay(&payment, &[]).await, &["recipient"]);
}

#[tokio::test(start_paused = true)]
async fn copy_of_an_opaque_payment_buys_no_second_purchase() {
    let shop = rail_shop(RAILS[0], guarded!());
    let payment = opaque_payment(&shop, ID).await;
    let mut copy = payment.clone();
    copy["extensions"]["payment-identifier"]["info"]["id"] = identifier().into();
    let slow = shop.buyer.send(get(&[("x-test-delay-ms", "500")]), Some(&payment));
    let (first, second) = tokio::join!(biased; slow, shop.pay(&copy, &[]));
    assert_served(&first.unwrap(), "MISS");
    assert_problem(&second, 409, "authorization_reused", "none");
    shop.assert_charges_and_runs(1, 1);
}
