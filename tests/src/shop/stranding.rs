//! Purchases that are left unresolved, for an operator to deal with.

use bytes::Bytes;
use http::Response;
use serde_json::Value;
use x402_idempotency::operator::Standing;
use x402_idempotency_testkit::Fault;

use super::Shop;
use crate::{process::eventually, wire};

/// One of a shop's several purchases.
pub struct Order {
    /// What the buyer calls it.
    pub identifier: String,
    /// What the operator calls it.
    pub key: String,
}

impl Shop {
    /// Leaves a new purchase unresolved by `fault`.
    pub async fn strand(&self, fault: Fault) -> Order {
        self.strand_altered(fault, |_| ()).await
    }

    /// The same, with a payment that `alter` has changed.
    pub async fn strand_altered(&self, fault: Fault, alter: impl FnOnce(&mut Value)) -> Order {
        let identifier = wire::identifier();
        let mut payment = self.sign(Some(&identifier)).await;
        alter(&mut payment);
        self.mock.fail_settle(fault);
        self.send_to_strand(identifier, &payment).await
    }

    /// Sends a payment whose settlement is going to fail.
    pub async fn send_to_strand(&self, identifier: String, payment: &Value) -> Order {
        let response = self.pay(payment, &[("payment-identifier", &identifier)]).await;
        wire::assert_problem(&response, 503, "payment_unresolved", "unknown");

        let key = self.idempotency.operator().key(&identifier, None).unwrap().to_string();
        let order = Order { identifier, key };
        self.until(&order, Standing::Unresolved).await;
        order
    }

    /// Retries it with a new authorization.
    pub async fn retry(&self, order: &Order) -> Response<Bytes> {
        self.buy_as(Some(&order.identifier), &[]).await
    }

    /// Where it stands, if it has a record.
    pub async fn standing(&self, order: &Order) -> Option<Standing> {
        let purchase = self.idempotency.operator().inspect(order.key.parse().unwrap()).await.unwrap();
        purchase.map(|purchase| purchase.standing())
    }

    /// Waits until it has this standing.
    pub async fn until(&self, order: &Order, standing: Standing) {
        let has_it = async || (self.standing(order).await == Some(standing)).then_some(());
        eventually("a purchase's standing", has_it).await;
    }
}
