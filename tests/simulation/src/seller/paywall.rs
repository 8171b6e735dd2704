//! A paywall that answers as the real ones do, on the guard's hooks or straight on a facilitator.

use std::{convert::Infallible, sync::Arc};

use axum::{
    extract::Request,
    response::{IntoResponse, Response},
};
use http::StatusCode;
use serde_json::{Value, json};
use tower::{Service, ServiceExt, service_fn};
use x402_idempotency::{
    BoxError,
    guard::{Facilitator, Guard},
    headers::{PAYMENT_REQUIRED, PAYMENT_RESPONSE, PAYMENT_SIGNATURE},
};

use super::{App, facilitator::RemoteFacilitator};
use crate::{history::Terms, wire, world::World};

#[derive(Clone)]
pub(super) struct Paywall {
    pub(super) facilitator: RemoteFacilitator,
    pub(super) guard: Option<Guard>,
}

/// Marks a request that came through the paywall.
#[derive(Clone, Copy)]
pub(super) struct Admitted;

impl<S> tower::Layer<S> for Paywall
where
    S: Service<Request, Response = Response, Error = Infallible> + Clone + Send + Sync + 'static,
    S::Future: Send,
{
    type Service = App;

    fn layer(&self, handler: S) -> App {
        let (paywall, handler) = (self.clone(), App::new(handler));
        App::new(service_fn(move |request| {
            let (paywall, handler) = (paywall.clone(), handler.clone());
            async move { Ok(paywall.charge(request, handler).await.unwrap_or_else(|refusal| *refusal)) }
        }))
    }
}

impl Paywall {
    async fn charge(&self, mut request: Request, handler: App) -> Result<Response, Box<Response>> {
        let exchange = wire::number_in(request.headers(), wire::EXCHANGE).expect("an exchange");
        let _running = Running { world: self.world().clone(), exchange };
        let payment = wire::decode(&request.headers()[PAYMENT_SIGNATURE]).expect("a payment");
        // It honours the terms that it quoted.
        let terms = serde_json::from_str::<Value>(&payment).expect("JSON")["accepted"].take();
        let call = format!(r#"{{"x402Version":2,"paymentPayload":{payment},"paymentRequirements":{terms}}}"#);
        request.extensions_mut().insert(Admitted);

        let early_receipt = match self.world().plan.paywall.settles_first {
            true => Some(self.settle(&call).await?),
            false => self.verify(&call).await.map(|()| None)?,
        };
        let Ok(mut response) = handler.oneshot(request).await;
        let receipt = match early_receipt {
            Some(_) if self.world().plan.paywall.is_mppx => {
                self.world().state().tally.count("path", "the paywall adds no receipt");
                return Ok(response);
            }
            Some(receipt) => receipt,
            None if response.status().is_success() => self.settle(&call).await?,
            None => return Ok(response),
        };
        response.headers_mut().insert(PAYMENT_RESPONSE, wire::encode(&receipt));
        Ok(response)
    }

    async fn verify(&self, call: &str) -> Result<(), Box<Response>> {
        let answer = match &self.guard {
            Some(guard) => guard.verify(call).await.map_err(BoxError::from),
            None => self.facilitator.verify(call).await,
        };
        let refusal = match answer {
            Ok(answer) if answer["isValid"] == true => return Ok(()),
            Err(_) if self.retries_pending() => StatusCode::BAD_GATEWAY.into_response(),
            _ => challenge(),
        };
        Err(refusal.into())
    }

    async fn settle(&self, call: &str) -> Result<Value, Box<Response>> {
        let mut answer = self.present(call).await;
        if self.retries_pending()
            && answer.as_ref().is_ok_and(|answer| answer["errorReason"] == "settlement_pending")
        {
            self.world().state().tally.count("path", "the paywall retries in silence");
            answer = self.present(call).await;
        }
        let refusal = match (answer, self.retries_pending()) {
            (Ok(receipt), _) if receipt["success"] == true => return Ok(receipt),
            _ if self.world().plan.paywall.is_mppx => challenge(),
            (Ok(receipt), true) => {
                (StatusCode::PAYMENT_REQUIRED, [(PAYMENT_RESPONSE, wire::encode(&receipt))]).into_response()
            }
            (Err(_), true) => StatusCode::BAD_GATEWAY.into_response(),
            (answer, false) => {
                let reason =
                    answer.map_or_else(|error| error.to_string(), |answer| answer["errorReason"].to_string());
                let body = json!({ "error": "Settlement failed", "details": reason });
                (StatusCode::PAYMENT_REQUIRED, body.to_string()).into_response()
            }
        };
        Err(refusal.into())
    }

    async fn present(&self, call: &str) -> Result<Value, BoxError> {
        match &self.guard {
            Some(guard) => Ok(guard.settle(call).await?),
            None => self.facilitator.settle(call).await,
        }
    }

    fn retries_pending(&self) -> bool {
        self.world().plan.paywall.retries_pending
    }

    fn world(&self) -> &Arc<World> {
        &self.facilitator.0.world
    }
}

fn challenge() -> Response {
    let terms = wire::encode(&json!({ "x402Version": 2, "accepts": [wire::terms(Terms::default())] }));
    (StatusCode::PAYMENT_REQUIRED, [(PAYMENT_REQUIRED, terms)]).into_response()
}

/// Notes when a request leaves the paywall, even by a panic or at the deadline.
struct Running {
    world: Arc<World>,
    exchange: usize,
}

impl Drop for Running {
    fn drop(&mut self) {
        let mut state = self.world.state();
        state.history.exchanges[self.exchange].left_paywall = Some(state.moment());
    }
}
