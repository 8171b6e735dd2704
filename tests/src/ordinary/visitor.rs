use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use bytes::Bytes;
use http::{Request, Response};
use serde_json::Value;
use x402_idempotency::ledger::{Filter, Sale};
use x402_idempotency_testkit::{Fault, TestBuyer};

use super::Site;
use crate::{
    process::eventually,
    wire::{get, identifier},
};

pub(super) type Headers<'a> = &'a [(&'a str, &'a str)];

/// How long a seller is given to notice that its buyer has left.
pub(super) const NOTICE: Duration = Duration::from_millis(250);

/// How a purchase is named.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Name {
    Nothing,
    Key,
    Identifier,
    Guessable,
}

/// A new payer, with one purchase in mind.
pub(super) struct Visitor<'a> {
    pub(super) site: &'a Site,
    pub(super) buyer: TestBuyer,
    name: Option<(&'static str, String)>,
    /// The site's settlements and handler runs before it came.
    before: (usize, usize),
}

impl Site {
    pub(super) fn visitor(&self, name: Name) -> Visitor<'_> {
        let name = match name {
            Name::Nothing => None,
            Name::Key => Some(("idempotency-key", "1".into())),
            Name::Identifier => Some(("payment-identifier", identifier())),
            Name::Guessable => {
                Some(("payment-identifier", format!("order-{:012}", self.mock.settlements().len())))
            }
        };
        Visitor { site: self, buyer: TestBuyer::over_http(&self.url).unwrap(), name, before: self.counts() }
    }

    fn counts(&self) -> (usize, usize) {
        (self.mock.settlements().len(), self.runs.load(Relaxed))
    }
}

impl Visitor<'_> {
    pub(super) fn request(&self, target: &str, headers: Headers<'_>) -> Request<Bytes> {
        let name = self.name.iter().map(|(header, name)| (*header, name.as_str()));
        get(target, &name.chain(headers.iter().copied()).collect::<Vec<_>>())
    }

    pub(super) async fn sign(&self, headers: Headers<'_>) -> Value {
        let terms: Vec<_> = headers.iter().copied().filter(|(name, _)| *name == "x-test-terms").collect();
        self.buyer.sign(&get("/paid", &terms), None).await.unwrap()
    }

    pub(super) async fn send(&self, payment: &Value, headers: Headers<'_>) -> Response<Bytes> {
        self.buyer.send(self.request("/paid", headers), Some(payment)).await.unwrap()
    }

    pub(super) async fn buy(&self, headers: Headers<'_>) -> Response<Bytes> {
        self.send(&self.sign(headers).await, headers).await
    }

    /// Hangs up during settle, which leaves the response stored and undelivered. Returns the payment.
    pub(super) async fn pay_and_leave(&self, headers: Headers<'_>) -> Value {
        let (payment, mock) = (self.sign(headers).await, &self.site.mock);
        mock.fail_settle(Fault::StallAnswer);
        tokio::select! {
            response = self.send(&payment, headers) => panic!("answered during settle: {response:?}"),
            () = mock.stalled() => {}
        }
        tokio::time::sleep(NOTICE).await;
        mock.resume();
        self.sales(|sales| {
            sales.iter().any(|sale| sale.status == Some(200) && sale.delivered == Some(false))
        })
        .await;
        payment
    }

    /// Pays, and the settle answer is lost. Returns the payment.
    pub(super) async fn pay_unheard(&self, headers: Headers<'_>) -> Value {
        let payment = self.sign(headers).await;
        self.site.mock.fail_settle(Fault::LoseAnswer);
        assert_eq!(self.send(&payment, headers).await.status(), 503);
        payment
    }

    /// A proxy has no node that knows the mock's chain.
    pub(super) async fn resolve(&self) {
        self.site.operator.sweep(&self.site.mock).await.unwrap();
    }

    /// Its sales, once they are as expected.
    pub(super) async fn sales(&self, are_expected: impl Fn(&[Sale]) -> bool) -> Vec<Sale> {
        let mut filter = Filter::default();
        filter.payer = Some(self.buyer.payer().to_owned());
        let read =
            async || self.site.operator.sales(&filter, None).await.ok().filter(|sales| are_expected(sales));
        eventually("the books to be as expected", read).await
    }

    pub(super) fn charges_and_runs(&self) -> (usize, usize) {
        let (charges, runs) = self.site.counts();
        (charges - self.before.0, runs - self.before.1)
    }
}
