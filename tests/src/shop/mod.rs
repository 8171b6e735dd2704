//! One seller on the mock facilitator, and a buyer to call it with.

mod in_process;
mod opening;
mod options;
mod stranding;

use std::ops::{Deref, DerefMut};

use axum::body::Body;
use bytes::Bytes;
use http::{Request, Response};
use serde_json::Value;
use tokio::task::JoinHandle;
use x402_idempotency_testkit::{Fault, MockFacilitator, TestBuyer};

pub use self::{
    in_process::InProcess,
    options::{Mode, Options, USUAL, all, guarded, modes, plain},
    stranding::Order,
};
use crate::{market::Market, seller::PAYER, wire};

/// The identifier of a shop's purchase, unless a test sends another.
pub const ID: &str = "order_7f3a9c41d08e5b62a4c97e10f8d3b526";

/// Request headers, most of which steer the handler.
pub type Headers<'a> = &'a [(&'a str, &'a str)];

/// Dereferences to its seller, which is in this process unless a suite brings another, such as a proxy.
#[derive(Clone)]
pub struct Shop<S = InProcess> {
    /// What it shares with other sellers.
    pub market: Market,
    /// The market's facilitator.
    pub mock: MockFacilitator,
    /// It pays from [`PAYER`], as the buyers of all other shops do.
    pub buyer: TestBuyer,
    seller: S,
}

impl<S> Shop<S> {
    /// For a seller that already listens at `url`.
    pub fn listening_at(url: &str, market: Market, seller: S) -> Self {
        Self::reached_by(TestBuyer::over_http(url).unwrap(), market, seller)
    }

    fn reached_by(buyer: TestBuyer, market: Market, seller: S) -> Self {
        Self { mock: market.mock.clone(), market, buyer: buyer.with_payer(PAYER), seller }
    }

    /// A new authorization.
    pub async fn sign(&self, identifier: Option<&str>) -> Value {
        self.buyer.sign(&get(&[]), identifier).await.unwrap()
    }

    /// A request with just these headers.
    pub async fn send(&self, headers: Headers<'_>) -> Response<Bytes> {
        self.buyer.send(get(headers), None).await.unwrap()
    }

    /// Sends a payment, which may have been sent before.
    pub async fn pay(&self, payment: &Value, headers: Headers<'_>) -> Response<Bytes> {
        self.buyer.send(get(headers), Some(payment)).await.unwrap()
    }

    /// The same, in the background. Aborting the task hangs up.
    pub fn start_paying(&self, payment: &Value, headers: Headers<'_>) -> JoinHandle<Response<Bytes>> {
        let (buyer, request, payment) = (self.buyer.clone(), get(headers), payment.clone());
        tokio::spawn(async move { buyer.send(request, Some(&payment)).await.unwrap() })
    }

    /// Sends `payment` again, for a new purchase.
    pub async fn pay_under_new_identifier(&self, payment: &Value, headers: Headers<'_>) -> Response<Bytes> {
        let mut payment = payment.clone();
        payment["extensions"]["payment-identifier"]["info"]["id"] = wire::identifier().into();
        self.pay(&payment, headers).await
    }

    /// Makes or retries the purchase [`ID`], with a new authorization.
    pub async fn buy(&self, headers: Headers<'_>) -> Response<Bytes> {
        self.buy_as(Some(ID), headers).await
    }

    /// The same, in the background. Aborting the task hangs up.
    pub fn start_buying(&self, headers: Headers<'_>) -> JoinHandle<Response<Bytes>> {
        let (buyer, request) = (self.buyer.clone(), get(headers));
        tokio::spawn(async move { buyer.buy(request, ID).await.unwrap() })
    }

    /// Buys under another identifier, or none.
    pub async fn buy_as(&self, identifier: Option<&str>, headers: Headers<'_>) -> Response<Bytes> {
        self.pay(&self.sign(identifier).await, headers).await
    }

    /// Buys as a stock client does: with a new authorization, and no identifier.
    pub async fn buy_stock(&self, headers: Headers<'_>) -> Response<Bytes> {
        self.buy_as(None, headers).await
    }

    /// The same, leaving the body unread.
    pub async fn open_stock(&self, headers: Headers<'_>) -> Response<Body> {
        self.buyer.stream(get(headers), Some(&self.sign(None).await)).await.unwrap()
    }

    /// Pays with no identifier, and loses the settle answer. Returns the payment.
    pub async fn abandon(&self, headers: Headers<'_>) -> Value {
        let payment = self.sign(None).await;
        self.mock.fail_settle(Fault::LoseAnswer);
        assert_eq!(self.pay(&payment, headers).await.status(), 503);
        payment
    }

    /// How many payments have settled in its market.
    pub fn settlements(&self) -> usize {
        self.market.settlements()
    }

    /// The transaction of the first of them.
    pub fn settled_transaction(&self) -> String {
        self.mock.settlements()[0].transaction().to_owned()
    }
}

impl<S> Deref for Shop<S> {
    type Target = S;

    fn deref(&self) -> &S {
        &self.seller
    }
}

impl<S> DerefMut for Shop<S> {
    fn deref_mut(&mut self) -> &mut S {
        &mut self.seller
    }
}

/// A `GET` of the path that every shop sells.
pub fn get(headers: Headers<'_>) -> Request<Bytes> {
    wire::get("/paid", headers)
}
