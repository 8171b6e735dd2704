//! A handler takes its purchase from the request.

use std::convert::Infallible;

use axum::{
    extract::{FromRequestParts, OptionalFromRequestParts},
    response::{IntoResponse, Response},
};
use http::{StatusCode, request::Parts};

use crate::engine::Purchase;

/// Why [`Purchase`] could not be extracted: the request has no payment or one that is not protected, or the
/// route has no layer. It answers 500.
#[derive(Debug, thiserror::Error)]
#[error("this request is not a purchase with an identifier")]
#[non_exhaustive]
pub struct MissingPurchase;

impl IntoResponse for MissingPurchase {
    fn into_response(self) -> Response {
        (StatusCode::INTERNAL_SERVER_ERROR, "This request is not a purchase with an identifier.")
            .into_response()
    }
}

impl<S: Send + Sync> FromRequestParts<S> for Purchase {
    type Rejection = MissingPurchase;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Self::Rejection> {
        parts.extensions.get().cloned().ok_or(MissingPurchase)
    }
}

impl<S: Send + Sync> OptionalFromRequestParts<S> for Purchase {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Option<Self>, Infallible> {
        Ok(parts.extensions.get().cloned())
    }
}
