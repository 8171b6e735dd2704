//! Payments that are not known to settle only once.

use e2e::{
    shop::{ID, Shop},
    wire::{assert_problem, assert_served, identifier},
};
use serde_json::{Value, json};
use x402_idempotency::Authorization;
use x402_idempotency_testkit::{Fault, price_tag};

use crate::support::{settings, steered};

const GATEWAY: &str = "0x0077777d7EBA4688BDeF3E311b846F25870A19B9";

async fn delegation(shop: &Shop) -> Value {
    let mut payment = shop.sign(Some(ID)).await;
    payment["payload"] = json!({ "delegationManager": GATEWAY, "permissionContext": "0xc0ffee", "delegator": shop.buyer.payer() });
    payment
}

#[tokio::test]
async fn delegation_is_presented_once_however_often_its_buyer_retries() {
    let shop = Shop::new(guarded!());
    let payment = delegation(&shop).await;
    shop.mock.fail_settle(Fault::LoseRequest);
    for _ in 0..3 {
        assert_problem(&shop.pay(&payment, &[]).await, 503, "payment_unresolved", "unknown");
    }
    assert_eq!(shop.mock.settle_calls(), 1);
}

#[tokio::test]
async fn seller_can_name_a_rail_that_is_safe_to_present_again() {
    let shop = Shop::new(
        guarded!(.present_again_if(|it| it.network() == "eip155:84532").present_again_if(|_| false)),
    );
    let payment = delegation(&shop).await;
    shop.mock.fail_settle(Fault::LoseRequest);
    assert_eq!(shop.pay(&payment, &[]).await.status(), 503);
    assert_served(&shop.pay(&payment, &[]).await, "HIT");
    shop.assert_charges_and_runs(1, 1);
}

#[tokio::test]
async fn gateway_payment_is_presented_once_and_bound_by_payer_and_nonce() {
    let mut price = price_tag(1000);
    price.requirements.extra = Some(json!({ "name": "GatewayWalletBatched", "verifyingContract": GATEWAY }));
    let shop = Shop::priced(price, settings().build(), steered(), guarded!());
    let payment = shop.sign(Some(ID)).await;
    shop.mock.fail_settle(Fault::LoseRequest);
    assert_eq!(shop.pay(&payment, &[]).await.status(), 503);
    assert_problem(&shop.buy(&[]).await, 503, "payment_unresolved", "unknown");

    let mut signed_again = shop.sign(Some(&identifier())).await;
    signed_again["payload"]["authorization"]["nonce"] = payment["payload"]["authorization"]["nonce"].clone();
    assert_problem(&shop.pay(&signed_again, &[]).await, 409, "authorization_reused", "unknown");
    assert_eq!(shop.mock.settle_calls(), 1);
}

#[tokio::test]
async fn another_contract_in_either_partys_terms_takes_a_payment_off_the_rail() {
    let payment = Shop::new(guarded!()).sign(Some(ID)).await;
    let token = payment["accepted"]["asset"].as_str().unwrap().to_lowercase();
    for (ours, theirs, is_on_rail) in [
        (Value::Null, Value::Null, true),
        (json!(token), json!(token), true),
        (json!(GATEWAY), Value::Null, false),
        (Value::Null, json!(GATEWAY), false),
        (json!(token), json!(GATEWAY), false),
        (json!(7), Value::Null, false),
    ] {
        let (mut payment, mut requirements) = (payment.clone(), payment["accepted"].clone());
        requirements["extra"]["verifyingContract"] = ours.clone();
        payment["accepted"]["extra"]["verifyingContract"] = theirs.clone();
        let read = Authorization::new(payment, requirements).unwrap();
        assert_eq!(read.is_on_known_rail(), is_on_rail, "{ours} {theirs}");
    }
}
