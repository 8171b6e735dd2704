use http::{Extensions, StatusCode};
use reqwest::{Request, Response};
use reqwest_middleware::{Middleware, Next};
use x402_idempotency::async_trait;

use crate::{Buyer, Error, request::has_own_payment};

/// Names the purchase that a request makes through a client with a [`Buyer`] as middleware.
///
/// | Request | Result |
/// |---|---|
/// | named, and delivered | the response, with its [`Purchase`](crate::Purchase) in the extensions |
/// | named, and not | an error that holds an [`Undelivered`](crate::Undelivered) or an [`Error`] |
/// | unnamed | passes untouched. A 402 is never paid, and becomes [`Error::Unnamed`] |
///
/// Add the buyer last. It sends named requests with [its own client](crate::BuyerBuilder::client),
/// so later middleware and the outer client's settings do not apply to them.
///
/// ```no_run
/// use x402_idempotency_reqwest::{Buyer, PurchaseName};
///
/// # async fn buy(buyer: Buyer) -> Result<(), reqwest_middleware::Error> {
/// let client = reqwest_middleware::ClientBuilder::new(reqwest::Client::new()).with(buyer).build();
/// let request = client.get("https://seller.example/report");
/// let response = request.with_extension(PurchaseName::new("report for order 1042")).send().await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct PurchaseName(String);

impl PurchaseName {
    /// See [`Buyer::purchase`] for what makes a good name.
    pub fn new(name: impl Into<String>) -> Self {
        Self(name.into())
    }
}

#[async_trait]
impl Middleware for Buyer {
    async fn handle(
        &self,
        request: Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> reqwest_middleware::Result<Response> {
        if let Some(PurchaseName(name)) = extensions.get() {
            let outcome =
                self.purchase(name, request).await.map_err(reqwest_middleware::Error::middleware)?;
            return outcome.into_response().map_err(reqwest_middleware::Error::middleware);
        }
        // Of a payment that is not ours, we cannot say that none was made.
        let is_unpaid = !has_own_payment(&request);
        let response = next.run(request, extensions).await?;
        if is_unpaid && response.status() == StatusCode::PAYMENT_REQUIRED {
            return Err(reqwest_middleware::Error::middleware(Error::Unnamed));
        }
        Ok(response)
    }
}
