//! Picks the page that a query asks for.

mod attention;
mod chart;
mod list;
mod overview;
mod purchase;
mod search;

use std::{collections::HashMap, sync::Arc};

use axum::{
    extract::{RawQuery, State},
    http::StatusCode,
};
use maud::{Markup, html};
use url::form_urlencoded;
use x402_idempotency::{
    ledger::{Filter, Sale, Token, Tokens},
    operator::{Operator, OperatorError},
    store::Key,
};

use crate::{layout::Page, words::foreign};

#[derive(Debug)]
pub(crate) struct Source {
    pub(crate) operator: Operator,
    pub(crate) tokens: Tokens,
}

impl Source {
    async fn token_of(&self, sale: &Sale) -> Token {
        self.tokens.find(sale.network.as_deref(), sale.asset.as_deref()).await
    }

    /// With no ledger there are none.
    async fn latest(
        &self,
        filter: &Filter,
        before: Option<&Sale>,
        limit: usize,
    ) -> Result<Vec<Sale>, OperatorError> {
        match self.operator.latest_sales(filter, before, limit).await {
            Err(OperatorError::NoLedger) => Ok(Vec::new()),
            sales => sales,
        }
    }
}

pub(crate) async fn answer(State(source): State<Arc<Source>>, RawQuery(query): RawQuery) -> Page {
    let query: HashMap<_, _> =
        form_urlencoded::parse(query.as_deref().unwrap_or_default().as_bytes()).collect();
    let given = |name: &str| query.get(name).map(|value| value.trim()).filter(|value| !value.is_empty());
    let before = given("before").and_then(|id| id.parse::<Key>().ok());
    let page = if let Some(key) = given("purchase") {
        let Ok(key) = key.parse() else { return not_found().await };
        purchase::page(&source, key).await
    } else if let Some(text) = given("q") {
        search::page(&source, text, before).await
    } else if let Some(which) = given("list") {
        list::page(&source, which == "owed", before).await
    } else {
        Ok(overview::page(&source, given("days").and_then(|days| days.parse().ok())).await)
    };
    page.unwrap_or_else(|error| {
        let content = html! { h1 { "This page could not be read" } (failure(&error)) };
        Page::new("Unavailable", content).with_status(StatusCode::SERVICE_UNAVAILABLE)
    })
}

pub(crate) async fn not_found() -> Page {
    let content = html! {
        h1 { "There is no such page or purchase" }
        p { "A purchase that was never paid is forgotten. Search for its wallet or its transaction." }
    };
    Page::new("Not found", content).with_status(StatusCode::NOT_FOUND)
}

fn failure(error: &OperatorError) -> Markup {
    html! {
        p.failure role="alert" {
            "Something is missing here, because " (foreign(&error.to_string())) ". Reload the page to try again."
        }
    }
}

fn filter(set: impl FnOnce(&mut Filter)) -> Filter {
    let mut filter = Filter::default();
    set(&mut filter);
    filter
}

fn search_link(text: &str) -> String {
    format!("?q={}", form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>())
}
