//! A buyer that sends no identifier, and the sellers that take it.

use axum::{Router, body::Body};
use bytes::Bytes;
use e2e::paywall::Layering;
use http::Response;
use serde_json::Value;
use x402_axum::X402Middleware;
use x402_idempotency::{ByHand, Guarded, Idempotency, Route};
use x402_idempotency_testkit::{Fault, MockFacilitator, TestBuyer, price_tag};
use x402_idempotency_x402rs::Guard;

use super::{Shop, get, steered, store::Spy, whole};

pub type Headers<'a> = &'a [(&'a str, &'a str)];

/// One store, one facilitator and one payer.
#[derive(Default)]
pub struct Market {
    pub store: Spy,
    pub mock: MockFacilitator,
}

impl Market {
    pub fn seller(&self) -> Shop {
        self.seller_with(1000, Route::new())
    }

    pub fn seller_with(&self, price: u64, route: Route<Guarded>) -> Shop {
        let (idempotency, layering) =
            (Idempotency::new(self.store.clone()), Layering::Guarded(route.any_buyer()));
        let mut shop =
            Shop::wired(price_tag(price), idempotency, steered(), layering, self.mock.clone(), |mock| mock);
        shop.buyer = shop.buyer.with_payer(e2e::seller::PAYER);
        shop
    }

    pub fn seller_with_no_node(&self) -> Shop {
        let mut shop = self.seller();
        let guard = Guard::new(shop.idempotency.clone(), self.mock.clone(), ByHand);
        let paywall = X402Middleware::from_facilitator(guard.facilitator()).with_price_tag(price_tag(1000));
        shop.app = Router::new()
            .route("/{*path}", steered().layer(guard.protect_with(paywall, Route::new().any_buyer())));
        shop.buyer = TestBuyer::new(shop.app.clone()).with_payer(e2e::seller::PAYER);
        shop
    }

    pub fn sales(&self) -> usize {
        self.mock.settlements().len()
    }
}

impl Shop {
    pub async fn buy_stock(&self, headers: Headers<'_>) -> Response<Bytes> {
        whole(self.open_stock(headers).await).await
    }

    pub async fn open_stock(&self, headers: Headers<'_>) -> Response<Body> {
        self.buyer.stream(get(headers), Some(&self.sign(None).await)).await.unwrap()
    }

    pub async fn resend(&self, payment: &Value, headers: Headers<'_>) -> Response<Bytes> {
        self.buyer.send(get(headers), Some(payment)).await.unwrap()
    }

    /// Pays, and loses the settle answer. Returns the payment.
    pub async fn abandon(&self, headers: Headers<'_>) -> Value {
        let payment = self.sign(None).await;
        self.mock.fail_settle(Fault::LoseAnswer);
        assert_eq!(self.resend(&payment, headers).await.status(), 503);
        payment
    }
}
