//! Whom a payment is from, and what it buys.

use axum::{Json, Router, extract::Path, routing::post};
use base64::{Engine, engine::general_purpose::STANDARD};
use e2e::{
    chain::{Chain, Fault, OfficialFacilitator, Rail, Terms},
    market::{Market, SolanaPurchase},
    seller::{Seller, serve},
    solana::{Cluster, TOKEN, TOKEN_2022},
    wire,
};
use futures_util::future::join_all;
use http::StatusCode;
use serde_json::Value;

use crate::support::{assert_unresolved, send, start_seller};

#[tokio::test]
#[ignore = "needs Node.js"]
async fn one_transfer_with_junk_for_the_fee_payers_signature_buys_one_response() {
    let market = Market::solana().await;
    for (mint, form) in [(TOKEN, "official"), (TOKEN_2022, "legacy")] {
        let (seller, wallet) = (start_seller(&market, mint, &[]).await, market.cluster.wallet().await);
        let (payment, settles) =
            (market.cluster.build(&wallet, mint, form).await, market.cluster.settle_calls().await);
        let copy = async |junk| {
            let mut bytes = STANDARD.decode(payment["payload"]["transaction"].as_str().unwrap()).unwrap();
            bytes[1..65].fill(junk);
            let mut copy = payment.clone();
            copy["payload"]["transaction"] = STANDARD.encode(bytes).into();
            let identifier = wire::identifier();
            let headers = [("payment-identifier", &*identifier), ("x-test-delay-ms", "300")];
            seller.buyer().send(wire::get("/paid", &headers), Some(&copy)).await.unwrap()
        };
        let mut responses = join_all((1..=5).map(copy)).await;
        responses.sort_by_key(|response| response.status());
        responses.push(copy(6).await);
        market.assert_paid_once(&wallet, &responses[0]).await;
        for refused in &responses[1..] {
            assert_eq!(refused.status(), 409, "{refused:?}");
            assert_eq!(wire::json(refused)["code"], "authorization_reused");
        }
        assert_eq!(market.cluster.settle_calls().await, settles + 1);
    }
}

#[tokio::test]
#[ignore = "needs Node.js"]
async fn retry_replays_for_the_same_wallet_and_conflicts_for_another() {
    let market = Market::solana().await;
    for flags in [&[][..], &["--plain"], &["--replay", "fresh-proof"]] {
        let (seller, purchase) = (start_seller(&market, TOKEN, flags).await, market.purchase("/paid").await);
        let first = market.buy(&seller.url, &purchase).await;
        wire::assert_replays(&market.buy(&seller.url, &purchase).await, &first);
        market.assert_paid_once(&purchase.wallet, &first).await;

        let other = SolanaPurchase { wallet: market.cluster.wallet().await, ..purchase };
        let refused = market.buy(&seller.url, &other).await;
        assert_eq!(refused.status(), 409, "{flags:?}");
        assert!(wire::json(&refused).to_string().contains(r#"["payer"]"#), "{refused:?}");
        assert_eq!(market.cluster.transfers(&other.wallet).await, []);
    }
}

/// One facilitator for both chains, which passes each call to the official one for its network.
async fn facilitator_for_both(evm: &str, solana: &str) -> String {
    let urls = [evm, solana].map(String::from);
    let pass_on = async move |Path(route): Path<String>, Json(call): Json<Value>| {
        let is_solana = call["paymentRequirements"]["network"].as_str().unwrap().starts_with("solana");
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        let answer =
            client.post(format!("{}/{route}", urls[usize::from(is_solana)])).json(&call).send().await;
        Ok::<_, StatusCode>(Json(answer.or(Err(StatusCode::BAD_GATEWAY))?.json::<Value>().await.unwrap()))
    };
    serve(Router::new().route("/{route}", post(pass_on))).await
}

#[tokio::test]
#[ignore = "needs anvil and Node.js"]
async fn one_route_takes_both_chains_and_recovers_each_from_its_own_node() {
    let (chain, cluster) = (Chain::start().await, Cluster::start().await);
    let evm = OfficialFacilitator::start(&chain).await;
    let facilitator = facilitator_for_both(evm.url(), cluster.facilitator()).await;
    let down = format!("http://127.0.0.1:{}", e2e::servers::free_port());
    let flags = ["--solana", TOKEN, "--rpc", &down, "--rpc", &cluster.rpc(), "--rpc", chain.url()];
    let seller = Seller::start(&facilitator, &flags).await;

    let (on_evm, on_solana) = (chain.wallet().await, cluster.wallet().await);
    let mut by_evm = seller.buyer().sign(&wire::get("/paid", &[]), Some(&wire::identifier())).await.unwrap();
    by_evm["payload"] = on_evm.sign(Terms::new(Rail::Eip3009, 300)).payment()["payload"].take();
    let by_solana =
        cluster.sign(&on_solana, &format!("{}/paid", seller.url), Some(&wire::identifier())).await;
    evm.inject(&[Fault::DropAnswer]).await;
    cluster.inject("drop_answer").await;

    let mut receipts = Vec::new();
    for payment in [by_evm, by_solana] {
        assert_unresolved(&send(&seller, &payment).await);
        receipts.push(wire::transaction(&send(&seller, &payment).await));
    }
    let evm_transfers = chain.transfers(on_evm.address()).await.into_iter().map(|it| it.transaction);
    let solana_transfers = cluster.transfers(&on_solana).await.into_iter().map(|it| it.transaction);
    assert_eq!(evm_transfers.chain(solana_transfers).collect::<Vec<_>>(), receipts);
    assert_eq!((evm.calls().await.settle, cluster.settle_calls().await), (1, 1));
}

#[tokio::test]
#[ignore = "needs Node.js"]
async fn an_identifier_made_of_the_payers_address_gives_nothing_to_a_payment_that_shows_no_payer() {
    let market = Market::solana().await;
    let (seller, wallet) = (start_seller(&market, TOKEN, &[]).await, market.cluster.wallet().await);
    let purchase = SolanaPurchase { identifier: format!("{wallet}-17"), path: "/paid".into(), wallet };
    let mut payment = market.sign(&seller.url, &purchase).await;
    let first = send(&seller, &payment).await;
    payment["payload"]["transaction"] = "AAAA".into();
    wire::assert_problem(&send(&seller, &payment).await, 403, "replay_denied", "unknown");
    wire::assert_replays(&market.buy(&seller.url, &purchase).await, &first);
    market.assert_paid_once(&purchase.wallet, &first).await;
}
