//! The official paywalls and clients, unchanged, on a chain.

use e2e::{
    chain::Fault,
    clients::{Client, Order},
    market::{Evm, Market},
    wire::{assert_problem, assert_replays, assert_served, header, identifier, json},
};

use crate::{
    kills,
    support::replica::{Framework, Replica},
};

async fn a_retry_replays_and_another_request_conflicts(
    market: &Market<Evm>,
    [one, other]: &[Replica; 2],
    path: &str,
) {
    let (wallet, id) = (market.chain.wallet().await, identifier());
    let first = one.buy(&wallet, path, Some(&id)).await;
    assert_served(&first, "MISS");
    assert_replays(&other.buy(&wallet, path, Some(&id)).await, &first);
    let changed = other.buy(&wallet, &format!("{path}?more"), Some(&id)).await;
    assert_problem(&changed, 409, "identifier_conflict", "settled");
    market.assert_paid_for(&wallet, &[&first], path).await;

    let is_booked = |sale: &serde_json::Value| sale["key"] == json(&first)["key"] && sale["route"] == path;
    other.proxy.sales(|sales| sales.iter().any(is_booked)).await;
}

async fn duplicates_over_two_sidecars_are_one_sale(
    market: &Market<Evm>,
    replicas: &[Replica; 2],
    path: &str,
) {
    let (wallet, id, mut signed) = (market.chain.wallet().await, identifier(), Vec::new());
    for replica in replicas.iter().cycle().take(8) {
        signed.push((replica, replica.sign(&wallet, path, Some(&id)).await));
    }
    let sent: Vec<_> = signed.iter().map(|(replica, payment)| replica.send(payment, path, &[])).collect();
    let mut responses = Vec::new();
    for response in sent {
        responses.push(response.await.unwrap().unwrap());
    }
    responses.sort_by_key(|response| header(response, "x-payment-identifier-cache") != "MISS");
    responses[1..].iter().for_each(|response| assert_replays(response, &responses[0]));
    market.assert_paid_for(&wallet, &[&responses[0]], path).await;

    // One payment with no identifier, four times at once.
    let wallet = market.chain.wallet().await;
    let payment = replicas[0].sign(&wallet, path, None).await;
    let sent: Vec<_> =
        replicas.iter().cycle().take(4).map(|replica| replica.send(&payment, path, &[])).collect();
    let mut responses = Vec::new();
    for response in sent {
        responses.push(response.await.unwrap().unwrap());
    }
    responses.sort_by_key(|response| response.status());
    assert!(
        responses.iter().all(|response| [200, 410].contains(&response.status().as_u16())),
        "{responses:?}"
    );
    market.assert_paid_for(&wallet, &[&responses[0]], path).await;
}

async fn a_lost_call_is_recovered(market: &Market<Evm>, [one, other]: &[Replica; 2], path: &str) {
    for fault in [Fault::DropAnswer, Fault::DropRequest] {
        let (wallet, id) = (market.chain.wallet().await, identifier());
        market.facilitator.inject(&[fault]).await;
        assert_problem(&one.buy(&wallet, path, Some(&id)).await, 503, "payment_unresolved", "unknown");
        let retry = other.insist(&wallet, path, Some(&id)).await;
        market.assert_paid_for(&wallet, &[&retry], &format!("{path} {fault:?}")).await;
        assert_replays(&one.buy(&wallet, path, Some(&id)).await, &retry);
    }
}

/// For each path: a first try whose answer is lost, its retry at the other replica, and a purchase that is meant.
async fn a_stock_client_pays_once_for_each_response(
    market: &Market<Evm>,
    replicas: &[Replica; 2],
    client: Client,
) {
    for path in replicas[0].framework.paths() {
        let wallet = market.chain.wallet().await;
        let steps = [0, 1, 1].map(|index: usize| {
            vec![Order {
                url: format!("{}{path}", replicas[index].proxy.url),
                headers: [].into(),
                seconds: 60,
            }]
        });
        market.facilitator.inject(&[Fault::DropAnswer]).await;
        let responses = client.start_stock(&wallet, &steps).responses().await;
        let [Some(lost), Some(retry), Some(next)] = &responses[..] else { panic!("{responses:?}") };
        assert_problem(lost, 503, "payment_unresolved", "unknown");
        market.assert_paid_for(&wallet, &[retry, next], path).await;
        assert_ne!(json(retry)["key"], json(next)["key"]);
    }
}

async fn a_client_with_an_identifier_restarts(market: &Market<Evm>, replicas: &[Replica; 2], client: Client) {
    let (wallet, id) = (market.chain.wallet().await, identifier());
    let urls = replicas.each_ref().map(|replica| format!("{}/last", replica.proxy.url));
    let (first, second) =
        (client.buy(&wallet, &urls[0], &id).await, client.buy(&wallet, &urls[1], &id).await);
    assert_ne!(first.nonce, second.nonce);
    assert_replays(&second.response, &first.response);
    market.assert_paid_for(&wallet, &[&first.response], "restart").await;
}

async fn a_paywall_that_goes_round_the_proxy_is_reported(market: &Market<Evm>, replica: &mut Replica) {
    replica.restart_app(market.facilitator.url()).await;
    let (wallet, id) = (market.chain.wallet().await, identifier());
    let first = replica.buy(&wallet, "/last", Some(&id)).await;
    replica
        .proxy
        .logs(&format!("set the facilitator URL of the app's paywall to {}", replica.proxy.inner))
        .await;
    assert_replays(&replica.buy(&wallet, "/last", Some(&id)).await, &first);
    market.assert_paid_for(&wallet, &[&first], "bypass").await;
}

/// One test for each framework, since an app and a chain take seconds to start.
async fn keeps_the_promises(framework: Framework, client: Client) {
    let market = Market::evm().await;
    let mut replicas: [_; 2] =
        tokio::join!(Replica::start(&market, framework), Replica::start(&market, framework)).into();
    for path in framework.paths() {
        a_retry_replays_and_another_request_conflicts(&market, &replicas, path).await;
        duplicates_over_two_sidecars_are_one_sale(&market, &replicas, path).await;
        a_lost_call_is_recovered(&market, &replicas, path).await;
    }
    a_stock_client_pays_once_for_each_response(&market, &replicas, client).await;
    if framework != Framework::ExpressV1 {
        a_client_with_an_identifier_restarts(&market, &replicas, client).await;
    }
    let [one, other] = &mut replicas;
    kills::the_proxy_is_killed_at_each_step(&market, one).await;
    kills::the_app_is_killed_at_each_step(&market, one, other).await;
    a_paywall_that_goes_round_the_proxy_is_reported(&market, one).await;
}

#[tokio::test]
#[ignore = "needs anvil, Node.js and Python"]
async fn express_keeps_the_promises() {
    keeps_the_promises(Framework::Express, Client::Python).await;
}

#[tokio::test]
#[ignore = "needs anvil, Node.js and Python"]
async fn fastapi_keeps_the_promises() {
    keeps_the_promises(Framework::FastApi, Client::TypeScript).await;
}

#[tokio::test]
#[ignore = "needs anvil and Node.js"]
async fn express_on_v1_keeps_the_promises() {
    keeps_the_promises(Framework::ExpressV1, Client::TypeScript).await;
}
