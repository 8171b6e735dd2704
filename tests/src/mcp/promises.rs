//! One client against one seller, with each charge counted on the chain.

use futures_util::future::join_all;
use serde_json::Value;

use super::{
    agent::{Agent, Order, Outcome, Software},
    tap::Tap,
};
use crate::{
    chain::{Chain, Fault, OfficialFacilitator, Wallet},
    process::eventually,
    wire::identifier,
};

/// A seller of the tool `quote`, with a resolver, a ledger and a store that outlasts it.
pub trait Host {
    /// Such as `http://127.0.0.1:40123`.
    fn origin(&self) -> &str;
    /// `kill -9` of the process that has the guard, and a new start.
    fn restart(&mut self) -> impl Future<Output = ()>;
    /// The `route` of each sale in its ledger.
    fn routes(&self) -> impl Future<Output = Vec<Value>>;
}

/// What to try, and on what.
pub struct Trial<'a> {
    /// Where the money moves.
    pub chain: &'a Chain,
    /// The host's facilitator.
    pub facilitator: &'a OfficialFacilitator,
    /// The client.
    pub software: Software,
    /// The path of the MCP endpoint.
    pub path: &'a str,
    /// Whether the host protects buyers with no identifier.
    pub takes_any_buyer: bool,
}

struct Run<'a, H> {
    trial: &'a Trial<'a>,
    host: &'a mut H,
    tap: Tap,
    wallet: Wallet,
    agent: Agent,
    charges: usize,
}

impl Trial<'_> {
    /// Panics unless `host` keeps every promise.
    pub async fn run(&self, host: &mut impl Host) {
        let booked = host.routes().await.len();
        let (tap, wallet) = (Tap::start(host.origin()).await, self.chain.wallet().await);
        let agent = Agent::connect(self.software, &format!("{}{}", tap.origin, self.path), &wallet).await;
        let mut run = Run { trial: self, host, tap, wallet, agent, charges: 0 };
        run.replays_and_refuses().await;
        for is_named in [true, false].into_iter().filter(|is_named| *is_named || self.takes_any_buyer) {
            run.survives_a_failed_tool(order("flaky", is_named)).await;
            run.survives_a_lost_answer(order("lost", is_named)).await;
            run.survives_a_broken_stream(order("broken", is_named), false).await;
            run.survives_a_broken_stream(order("killed", is_named), true).await;
        }
        let expected = vec![Value::from("quote"); booked + run.charges];
        eventually("each sale to be booked under its tool", async || {
            (run.host.routes().await == expected).then_some(())
        })
        .await;
    }
}

fn order(city: &str, is_named: bool) -> Order {
    Order {
        city: format!("{city} {}", identifier()),
        identifier: is_named.then(identifier),
        ..Order::default()
    }
}

impl<H: Host> Run<'_, H> {
    /// All in one session, which each refusal must leave alive.
    async fn replays_and_refuses(&mut self) {
        let bought = order("Oslo", true);
        let first = self.agent.call(&bought).await;
        self.assert_charged_for(&first).await;

        let other = Order { city: "Bergen".into(), ..bought.clone() };
        assert_eq!(self.agent.call(&other).await.refusal(), Some(("identifier_conflict", "settled")));
        let long = order(&"x".repeat(3 << 20), true);
        assert_eq!(self.agent.call(&long).await.refusal(), Some(("body_too_large", "none")));
        let misnamed = Order { identifier: Some("short".into()), ..bought.clone() };
        if self.trial.software == Software::Rmcp {
            assert_eq!(self.agent.call(&misnamed).await.refusal(), Some(("identifier_invalid", "none")));
        }
        let replay = self.agent.call(&bought).await;
        assert_eq!((replay.goods(), &replay.0["_meta"]), (first.goods(), &first.0["_meta"]));

        let wanted = order("Tromsø", true);
        let ten = join_all((0..10).map(|_| self.agent.call(&wanted))).await;
        assert!(ten.iter().all(|outcome| outcome.goods() == ten[0].goods()), "{ten:?}");
        self.assert_charged_for(&ten[9]).await;

        let stock = order("Bodø", false);
        if self.trial.takes_any_buyer {
            for _sale in 0..2 {
                let outcome = self.agent.call(&stock).await;
                self.assert_charged_for(&outcome).await;
            }
        } else {
            assert_eq!(self.agent.call(&stock).await.refusal(), Some(("identifier_required", "none")));
        }
    }

    async fn survives_a_failed_tool(&mut self, order: Order) {
        let failed = self.agent.call(&order).await;
        assert!(failed.0["isError"] == true && failed.0.to_string().contains("no quote"), "{failed:?}");
        self.insist(&order).await;
    }

    async fn survives_a_lost_answer(&mut self, order: Order) {
        self.trial.facilitator.inject(&[Fault::DropAnswer]).await;
        assert_eq!(self.agent.call(&order).await.refusal(), Some(("payment_unresolved", "unknown")));
        self.insist(&order).await;
    }

    /// The money has moved, and the seller does not know it yet.
    async fn survives_a_broken_stream(&mut self, order: Order, kills: bool) {
        let Trial { facilitator, software, path, .. } = *self.trial;
        facilitator.inject(&[Fault::HoldAnswer]).await;
        let before = self.agent.progress();
        let breaking = async {
            facilitator.holding().await;
            let has_progress = async || (before.is_none() || self.agent.progress() > before).then_some(());
            eventually("progress to come ahead of the result", has_progress).await;
            if kills {
                self.host.restart().await;
                self.tap.point_at(self.host.origin());
            }
            self.tap.cut().await;
        };
        let calling = async {
            assert!(self.agent.try_call(&order).await.is_none());
            std::future::pending().await
        };
        tokio::select! {
            () = breaking => {}
            () = calling => {}
        }
        self.agent = Agent::connect(software, &format!("{}{path}", self.tap.origin), &self.wallet).await;
        facilitator.release().await;
        self.insist(&order).await;
    }

    async fn insist(&mut self, order: &Order) {
        let attempt = async || {
            let outcome = self.agent.call(order).await;
            (!matches!(outcome.refusal(), Some(("in_progress" | "payment_unresolved", _)))).then_some(outcome)
        };
        let outcome = eventually(&order.city, attempt).await;
        self.assert_charged_for(&outcome).await;
    }

    /// Asserts one more transfer, and that `outcome` is its goods.
    async fn assert_charged_for(&mut self, outcome: &Outcome) {
        outcome.goods();
        self.charges += 1;
        let transfers = self.trial.chain.transfers(self.wallet.address()).await;
        assert_eq!(transfers.len(), self.charges, "{outcome:?}");
        if self.trial.software != Software::PythonOver402 {
            let receipt = &outcome.0["_meta"]["x402/payment-response"];
            assert_eq!(receipt["transaction"], transfers[self.charges - 1].transaction, "{outcome:?}");
        }
    }
}
