//! Several chains and several nodes.

use std::time::Duration;

use axum::{Router, http::StatusCode, routing::post};
use e2e::chain::{CHAIN_ID, Chain, Rail, RpcProxy, Terms};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use x402_idempotency::{Authorization, Resolution, Resolver};
use x402_idempotency_evm::{EvmResolver, Node};
use x402_idempotency_rpc::Endpoint;

use super::{Bench, VALIDITY, settled};

/// A node that takes connections and never answers.
async fn silent_node() -> (TcpListener, Endpoint) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let node = Endpoint::from_url(&format!("http://{}", listener.local_addr().unwrap())).unwrap();
    (listener, node)
}

fn unsigned(scheme: &str, network: &str) -> Authorization {
    let address = alloy_primitives::Address::repeat_byte(1);
    let accepted =
        json!({ "scheme": scheme, "network": network, "asset": address, "amount": "1", "payTo": address });
    let message = json!({
        "from": address, "to": address, "value": "1", "validAfter": "0", "validBefore": "1", "nonce": address.into_word(),
    });
    let payload = json!({ "authorization": message, "signature": "0x" });
    Authorization::new(json!({ "x402Version": 2, "accepted": accepted, "payload": payload }), Value::Null)
        .unwrap()
}

async fn error_of(resolver: &EvmResolver, authorization: &Authorization) -> String {
    resolver.resolve(authorization).await.unwrap_err().to_string()
}

#[tokio::test]
#[ignore = "needs anvil"]
async fn each_payment_is_looked_up_on_its_own_chain_whatever_other_nodes_do() {
    let chains = [Chain::start().await, Chain::start_with_id(137).await];
    let (_listener, silent) = silent_node().await;
    let nodes = chains.iter().map(|chain| Node::from_url(chain.url()).unwrap());
    let resolver = EvmResolver::new([silent.timeout(Duration::MAX).into()].into_iter().chain(nodes));
    for chain in &chains {
        let signed = chain.wallet().await.sign(Terms::new(Rail::Eip3009, VALIDITY));
        let transaction = chain.settle(&signed).await;
        assert_eq!(resolver.resolve(&signed.authorization()).await.unwrap(), settled(transaction));
    }
}

#[tokio::test]
#[ignore = "needs anvil"]
async fn node_of_another_chain_proves_nothing() {
    let (bench, other) = (Bench::start().await, Chain::start_with_id(137).await);
    let signed = bench.sign(Rail::Eip3009);
    bench.chain.settle(&signed).await;
    // There the nonce is unspent and long expired.
    other.mine_at(signed.terms.deadline).await;
    other.finalize().await;

    let node = Node::from_url(other.url()).unwrap();
    let (learning, told) = (EvmResolver::new([node.clone()]), EvmResolver::new([node.chain_id(CHAIN_ID)]));
    assert_eq!(error_of(&learning, &signed.authorization()).await, "no node is configured for chain 84532");
    assert_eq!(
        error_of(&told, &signed.authorization()).await,
        "the node configured for chain 84532 serves chain 137"
    );
}

#[tokio::test]
#[ignore = "needs anvil"]
async fn node_that_was_down_at_first_is_used_once_it_is_up() {
    let bench = Bench::start().await;
    let signed = bench.sign(Rail::Eip3009);
    let transaction = bench.chain.settle(&signed).await;
    bench.proxy.refuse(|_| true);
    assert!(error_of(&bench.resolver, &signed.authorization()).await.contains("eth_chainId failed"));
    bench.proxy.refuse(|_| false);
    assert_eq!(bench.resolve(&signed).await, settled(transaction));
}

#[tokio::test]
#[ignore = "needs anvil"]
async fn second_node_for_a_chain_takes_over_from_one_that_fails() {
    let mut bench = Bench::start().await;
    let signed = bench.sign(Rail::Permit2);
    let transaction = bench.chain.settle(&signed).await;
    bench.proxy.refuse(|call| call.method != "eth_chainId");
    // Behind a second proxy and last in the list, the healthy node is seldom the first to be asked.
    let healthy = RpcProxy::start(&bench.chain).await;
    bench.resolver =
        EvmResolver::new([bench.proxy.url(), healthy.url()].map(|url| Node::from_url(url).unwrap()));
    e2e::process::eventually("the failing node to be asked first", async || {
        assert_eq!(bench.resolve(&signed).await, settled(transaction));
        bench.proxy.take_calls().iter().any(|call| call.method != "eth_chainId").then_some(())
    })
    .await;
}

#[tokio::test]
#[ignore = "needs anvil"]
async fn node_that_has_fallen_behind_does_not_hide_a_healthy_one() {
    let mut bench = Bench::start().await;
    let [paid, expired] = [(); 2].map(|()| bench.sign(Rail::Eip3009));
    let stale = bench.head().await;
    let transaction = bench.chain.settle(&paid).await;
    bench.chain.mine_at(expired.terms.deadline).await;
    bench.chain.finalize().await;
    bench
        .proxy
        .rewrite(move |call, result| Ok(if call.params[0] == "latest" { stale.clone() } else { result }));
    // A 429 on every other call makes the healthy node the slower.
    let (healthy, mut is_refused) = (RpcProxy::start(&bench.chain).await, false);
    healthy.limit(move |call| {
        is_refused = !is_refused && (call.method == "eth_chainId" || call.params[0] == "latest");
        is_refused.then_some(1)
    });
    bench.resolver =
        EvmResolver::new([bench.proxy.url(), healthy.url()].map(|url| Node::from_url(url).unwrap()));

    assert_eq!(bench.resolve(&paid).await, settled(transaction));
    assert_eq!(bench.resolve(&expired).await, Resolution::Never);
    assert_eq!(bench.proxy.take_calls().iter().filter(|call| call.method == "eth_call").count(), 2);
}

#[tokio::test]
#[ignore = "needs anvil"]
async fn node_that_just_stalled_is_not_waited_for_once_another_says_open() {
    let mut bench = Bench::start().await;
    let stalled = RpcProxy::start(&bench.chain).await;
    stalled.limit(|_| Some(60));
    let [healthy, stalled] = [bench.proxy.url(), stalled.url()].map(|url| Endpoint::from_url(url).unwrap());
    let signed = bench.sign(Rail::Eip3009);
    assert!(
        error_of(&EvmResolver::new([stalled.clone().into()]), &signed.authorization())
            .await
            .contains("rate limit")
    );

    // With this much time it would sit out the minute.
    bench.resolver = EvmResolver::new([stalled.timeout(Duration::MAX), healthy].map(Node::from));
    let answer = tokio::time::timeout(Duration::from_secs(50), bench.resolve(&signed)).await;
    assert_eq!(answer, Ok(Resolution::Open));
}

#[tokio::test]
async fn node_that_never_answers_is_an_error_after_its_timeout() {
    let (_listener, node) = silent_node().await;
    let resolver = EvmResolver::new([node.timeout(Duration::from_millis(50)).into()]);
    assert_eq!(
        error_of(&resolver, &unsigned("exact", "eip155:1")).await,
        "the node did not decide within 50ms"
    );
}

#[tokio::test]
async fn key_in_a_url_is_in_no_error_or_debug_output() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let resolver =
        EvmResolver::from_url(&format!("http://{}/secret", listener.local_addr().unwrap())).unwrap();
    let authorization = unsigned("exact", "eip155:1");
    let (error, _hung_up) =
        tokio::join!(resolver.resolve(&authorization), async { drop(listener.accept().await) });
    let (error, invalid) = (error.unwrap_err(), EvmResolver::from_url("wss://127.0.0.1/secret").unwrap_err());

    let output = format!("{error} {error:?} {resolver:?} {invalid} {invalid:?}");
    assert!(output.contains("eth_chainId failed") && !output.contains("secret"), "{output}");
}

/// The error from a node that gives every call the same answer.
async fn error_from(status: StatusCode, body: String) -> String {
    let answer = async move || (status, [("retry-after", "60")], body);
    let url = e2e::seller::serve(Router::new().route("/secret", post(answer))).await;
    error_of(&EvmResolver::from_url(&format!("{url}/secret")).unwrap(), &unsigned("exact", "eip155:1")).await
}

#[tokio::test]
async fn answer_is_bounded_in_memory_and_in_the_log() {
    let huge = format!(r#"{{"result":"0x1"}}{}"#, " ".repeat(64 << 20));
    assert_eq!(error_from(StatusCode::OK, huge).await, "eth_chainId failed: the answer is too long");

    let wordy = json!({ "error": { "code": -32000, "message": "no ".repeat(1000) } });
    assert!(error_from(StatusCode::OK, wordy.to_string()).await.len() < 400);
}

#[tokio::test]
async fn page_of_a_gateway_is_not_repeated_since_it_can_quote_the_key() {
    let error = error_from(StatusCode::BAD_GATEWAY, "cannot POST /secret".into()).await;
    assert_eq!(error, "eth_chainId failed: HTTP 502 Bad Gateway, with no result");
}

#[tokio::test]
async fn retry_after_counts_beside_a_rate_limit_in_words() {
    let limit = json!({ "error": { "code": -32005, "message": "refused", "data": "rate limit" } });
    let error = tokio::time::timeout(Duration::from_secs(5), error_from(StatusCode::OK, limit.to_string()));
    assert!(error.await.unwrap().contains("would hold eth_chainId up"));
}

#[tokio::test]
async fn payment_that_no_node_could_decide_is_an_error_that_says_why() {
    let resolver = EvmResolver::new([]);
    for (scheme, network, reason) in [
        ("exact", "solana:devnet", "not an EVM network"),
        ("exact", "eip155:1", "no node is configured for chain 1"),
        ("auth-capture", "eip155:1", "found `auth-capture`"),
        ("upto", "eip155:1", "found `upto`"),
    ] {
        let error = error_of(&resolver, &unsigned(scheme, network)).await;
        assert!(error.contains(reason), "{error}");
    }
}
