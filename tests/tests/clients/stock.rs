//! The official clients with no identifier, at two replicas with the default lease.

use std::collections::HashSet;

use bytes::Bytes;
use e2e::{
    chain::{Fault, Rail, Terms, Wallet},
    clients::{Client, Order},
    market::{Evm, Market},
    seller::Seller,
    wire::{self, assert_problem, assert_served, transaction},
};
use http::Response;
use serde_json::{Value, json};

/// A client with its wallet, and the two replicas that it buys from.
struct Customer {
    client: Client,
    market: Market<Evm>,
    sellers: [Seller; 2],
    wallet: Wallet,
}

impl Customer {
    async fn start(client: Client) -> Self {
        let market = Market::evm().await.with_redis();
        // Each client meets one of the paywalls.
        let paywall = if matches!(client, Client::TypeScript) { "x402-axum" } else { "r402" };
        let flags = ["--paywall", paywall];
        let sellers = [market.seller(&flags).await, market.seller(&flags).await];
        Self { client, wallet: market.chain.wallet().await, market, sellers }
    }

    async fn new_wallet(&mut self) {
        self.wallet = self.market.chain.wallet().await;
    }

    fn order(&self, replica: usize, headers: &[(&'static str, &'static str)]) -> Order {
        Order {
            url: format!("{}/any", self.sellers[replica % 2].url),
            headers: headers.iter().copied().collect(),
            seconds: 60,
        }
    }

    async fn run(&self, steps: &[Vec<Order>]) -> Vec<Option<Response<Bytes>>> {
        self.client.start_stock(&self.wallet, steps).responses().await
    }

    /// Asserts that these are all different goods, and that the chain has one transfer for each and no other.
    async fn assert_one_sale_each(&self, responses: &[Option<Response<Bytes>>]) {
        let responses: Vec<_> =
            responses.iter().map(|response| response.as_ref().expect("a response")).collect();
        assert!(responses.iter().all(|response| response.status() == 200), "{responses:?}");
        assert_eq!(
            responses.iter().map(|response| response.body()).collect::<HashSet<_>>().len(),
            responses.len()
        );
        let mut receipts: Vec<_> = responses.into_iter().map(transaction).collect();
        let mut transfers = self.market.transactions(&self.wallet).await;
        receipts.sort();
        transfers.sort();
        assert_eq!(receipts, transfers);
    }

    /// A first try at one replica, its retry at the other, and a new purchase there.
    fn retrying(&self, seconds: u64) -> [Vec<Order>; 3] {
        [vec![Order { seconds, ..self.order(0, &[]) }], vec![self.order(1, &[])], vec![self.order(1, &[])]]
    }

    async fn assert_retry_was_free(&self, responses: &[Option<Response<Bytes>>]) {
        self.assert_one_sale_each(&responses[1..]).await;
        assert_served(responses[1].as_ref().unwrap(), "HIT");
        assert_served(responses[2].as_ref().unwrap(), "MISS");
    }

    /// Sends a payment that was not signed for this request.
    async fn send(&self, payload: &Value) -> Response<Bytes> {
        let (buyer, request) = (self.sellers[1].buyer(), wire::get("/any", &[]));
        let mut payment = buyer.sign(&request, None).await.unwrap();
        payment["payload"] = payload.clone();
        buyer.send(request, Some(&payment)).await.unwrap()
    }

    /// The payload of the wallet's latest payment, from nothing but its transaction.
    async fn rebuilt_from_the_chain(&self) -> Value {
        let hash = self.market.chain.transfers(self.wallet.address()).await.pop().unwrap().transaction;
        let sent: Value = self.market.chain.rpc("eth_getTransactionByHash", json!([hash])).await;
        let word = |index: usize| &sent["input"].as_str().unwrap()[10 + 64 * index..][..64];
        let address = |index| format!("0x{}", &word(index)[24..]);
        let number = |index| u128::from_str_radix(word(index), 16).unwrap().to_string();
        json!({
            "signature": format!("0x{}{}{}", word(7), word(8), &word(6)[62..]),
            "authorization": {
                "from": address(0), "to": address(1), "value": number(2), "validAfter": number(3),
                "validBefore": number(4), "nonce": format!("0x{}", word(5)),
            },
        })
    }
}

async fn a_retry_pays_nothing(client: Client) {
    let mut customer = Customer::start(client).await;
    customer.market.facilitator.inject(&[Fault::DropAnswer]).await;
    let responses = customer.run(&customer.retrying(60)).await;
    assert_problem(responses[0].as_ref().unwrap(), 503, "payment_unresolved", "unknown");
    customer.assert_retry_was_free(&responses).await;

    customer.new_wallet().await;
    customer.market.facilitator.inject(&[Fault::HoldAnswer]).await;
    let (verified, run) = (
        customer.market.facilitator.calls().await.verify,
        client.start_stock(&customer.wallet, &customer.retrying(5)),
    );
    run.reached(1).await;
    e2e::process::eventually("the retry", async || {
        (customer.market.facilitator.calls().await.verify == verified + 2).then_some(())
    })
    .await;
    customer.market.facilitator.release().await;
    let responses = run.responses().await;
    assert!(responses[0].is_none());
    customer.assert_retry_was_free(&responses).await;

    customer.new_wallet().await;
    customer.market.facilitator.inject(&[Fault::HoldAnswer]).await;
    let run = client.start_stock(&customer.wallet, &customer.retrying(60));
    customer.market.facilitator.holding().await;
    customer.sellers[0].process.kill();
    let responses = run.responses().await;
    assert!(responses[0].is_none());
    customer.assert_retry_was_free(&responses).await;
}

async fn purchases_that_are_meant_are_all_sold(client: Client) {
    let mut customer = Customer::start(client).await;
    let mut steps: Vec<_> = (0..30).map(|index| vec![customer.order(index, &[])]).collect();
    steps.push((0..20).map(|index| customer.order(index, &[("x-test-delay-ms", "300")])).collect());
    customer.assert_one_sale_each(&customer.run(&steps).await).await;

    customer.new_wallet().await;
    customer.market.facilitator.inject(&[Fault::DropAnswer; 3]).await;
    let abandoned = (0..3).map(|index| customer.order(index, &[("x-test-delay-ms", "4000")])).collect();
    let responses =
        customer.run(&[abandoned, (0..5).map(|index| customer.order(index, &[])).collect()]).await;
    assert!(responses[..3].iter().flatten().all(|response| response.status() == 503));
    customer.assert_one_sale_each(&responses[3..]).await;

    customer.new_wallet().await;
    let impatient = Order { seconds: 2, ..customer.order(0, &[("x-test-delay-ms", "3000")]) };
    let responses =
        customer.run(&[vec![impatient], vec![customer.order(1, &[("x-test-delay-ms", "2000")])]]).await;
    assert!(responses[0].is_none());
    customer.assert_one_sale_each(&responses[1..]).await;
    assert_served(responses[1].as_ref().unwrap(), "MISS");
}

async fn nobody_else_gets_the_goods(client: Client) {
    let mut customer = Customer::start(client).await;
    for (ann, bob) in
        [(("cookie", "user=ann"), ("cookie", "user=bob")), (("x-api-key", "ann"), ("x-api-key", "bob"))]
    {
        customer.new_wallet().await;
        customer.market.facilitator.inject(&[Fault::DropAnswer]).await;
        let mut responses = Vec::new();
        for user in [ann, bob, ann] {
            responses.extend(customer.run(&[vec![customer.order(0, &[user])]]).await);
        }
        customer.assert_one_sale_each(&responses[1..]).await;
        assert_served(responses[1].as_ref().unwrap(), "MISS");
    }

    customer.new_wallet().await;
    customer.market.facilitator.inject(&[Fault::DropAnswer]).await;
    customer.run(&[vec![customer.order(0, &[])]]).await;
    let mut forged =
        customer.market.chain.wallet().await.sign(Terms::new(Rail::Eip3009, 300)).payment()["payload"].take();
    forged["authorization"]["from"] = json!(customer.wallet.address());
    assert_eq!(customer.send(&forged).await.status(), 403);

    let rebuilt = customer.rebuilt_from_the_chain().await;
    assert_served(&customer.send(&rebuilt).await, "MISS");
    assert_problem(&customer.send(&rebuilt).await, 410, "response_unavailable", "settled");
    customer
        .assert_one_sale_each(
            &customer.run(&[vec![customer.order(0, &[])], vec![customer.order(0, &[])]]).await,
        )
        .await;
    assert_problem(
        &customer.send(&customer.rebuilt_from_the_chain().await).await,
        410,
        "response_unavailable",
        "settled",
    );
}

macro_rules! with_each_client {
    ($($story:ident),*) => {$(
        mod $story {
            #[tokio::test]
            #[ignore = "needs anvil, Node.js and Redis"]
            async fn typescript() {
                super::$story(super::Client::TypeScript).await;
            }

            #[tokio::test]
            #[ignore = "needs anvil, Node.js, Python and Redis"]
            async fn python() {
                super::$story(super::Client::Python).await;
            }
        }
    )*};
}

with_each_client!(a_retry_pays_nothing, purchases_that_are_meant_are_all_sold, nobody_else_gets_the_goods);
