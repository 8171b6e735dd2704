use std::{io, sync::Arc};

use axum::{Router, middleware, routing::get};
use tokio::net::TcpListener;
use x402_idempotency::{ledger::Tokens, operator::Operator};

use crate::{
    access::{self, Access, ShortPassword},
    layout,
    pages::{self, Source},
};

/// The pages of one seller's store and ledger.
#[derive(Debug)]
#[must_use]
pub struct Dashboard {
    source: Source,
    access: Access,
}

impl Dashboard {
    /// With no password. If the operator has no ledger, it shows only what the store knows.
    pub fn new(operator: Operator) -> Self {
        Self { source: Source { operator, tokens: Tokens::default() }, access: Access::Loopback }
    }

    /// Asks every visitor for this password, and answers under any host name.
    ///
    /// # Errors
    ///
    /// If it has fewer than 12 characters, since nothing limits how often it can be guessed.
    pub fn password(self, password: &str) -> Result<Self, ShortPassword> {
        Ok(Self { access: Access::with_password(password)?, ..self })
    }

    /// Where the decimals of tokens come from. By default only USDC is shown in tokens.
    pub fn tokens(mut self, tokens: Tokens) -> Self {
        self.source.tokens = tokens;
        self
    }

    /// The pages, for a server of your own. Give it a [password](Self::password) unless that is on loopback.
    pub fn router(self) -> Router {
        Router::new()
            .route("/", get(pages::answer))
            .fallback(pages::not_found)
            .with_state(Arc::new(self.source))
            .layer(middleware::from_fn_with_state(self.access, access::admit))
            .layer(middleware::map_response(layout::restrict))
    }

    /// Returns the server, which runs for as long as it is awaited.
    ///
    /// # Errors
    ///
    /// If there is no password and the listener is not on loopback.
    pub fn serve(self, listener: TcpListener) -> io::Result<impl Future<Output = io::Result<()>>> {
        if matches!(self.access, Access::Loopback)
            && !listener.local_addr()?.ip().to_canonical().is_loopback()
        {
            let reason = "the dashboard needs a password to listen on an address that is not loopback";
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, reason));
        }
        Ok(axum::serve(listener, self.router()).into_future())
    }
}
