use http::request::Parts;

use super::{
    by_identifier::serve_by_identifier,
    by_payer::{safe_retry, serve_by_payer},
};
use crate::{
    engine::{endpoint::Endpoint, incoming::Incoming, paywall::Answer},
    payment::{Name, Payment},
    purchase::Problem,
};

/// Answers a paid request, once for the purchase that `name` stands for.
pub(crate) async fn serve_named(incoming: Incoming<'_>, name: &Name) -> Answer {
    match name {
        Name::Identifier(identifier) => serve_by_identifier(incoming, identifier).await,
        // Boxed, so that a plain request does not carry room for it.
        Name::Key(_) | Name::Authorization => Box::pin(serve_by_payer(incoming, name.key())).await,
    }
}

/// Completes the refusal of a request that got no further than its name. It may still be a retry.
pub(crate) async fn refuse_named(
    endpoint: &Endpoint,
    name: &Name,
    head: &Parts,
    payment: &Payment,
    problem: Problem,
) -> Problem {
    match name {
        Name::Identifier(identifier) => {
            problem.charged(endpoint.charged(identifier, head, Some(payment)).await)
        }
        Name::Key(_) | Name::Authorization => problem.for_stock_buyer(safe_retry(endpoint, name.key())),
    }
}
