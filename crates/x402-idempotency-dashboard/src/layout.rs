//! What every page has round it. Links are only queries, so the pages work under any path.

use std::sync::LazyLock;

use axum::{
    http::{HeaderValue, StatusCode, header},
    response::{Html, IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use maud::{DOCTYPE, Markup, PreEscaped, html};
use sha2::{Digest, Sha256};

const STYLE: &str = include_str!("style.css");

static POLICY: LazyLock<HeaderValue> = LazyLock::new(|| {
    let style = BASE64_STANDARD.encode(Sha256::digest(STYLE));
    let policy = format!(
        "default-src 'none'; style-src 'sha256-{style}'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    );
    policy.try_into().unwrap_or(HeaderValue::from_static("default-src 'none'"))
});

pub(crate) struct Page {
    status: StatusCode,
    title: &'static str,
    /// What the search box holds.
    search: String,
    content: Markup,
}

impl Page {
    pub(crate) fn new(title: &'static str, content: Markup) -> Self {
        Self { status: StatusCode::OK, title, search: String::new(), content }
    }

    pub(crate) fn with_status(self, status: StatusCode) -> Self {
        Self { status, ..self }
    }

    pub(crate) fn with_search(self, search: String) -> Self {
        Self { search, ..self }
    }
}

impl IntoResponse for Page {
    fn into_response(self) -> Response {
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (self.title) " · x402-idempotency" }
                    style { (PreEscaped(STYLE)) }
                }
                body {
                    header {
                        a.home href="?" { "x402-idempotency" }
                        form role="search" {
                            input type="search" name="q" value=(self.search) required autocomplete="off"
                                spellcheck="false" aria-label="Search by wallet, transaction, link or key"
                                placeholder="Wallet, hash, link or key";
                            button { "Search" }
                        }
                    }
                    main { (self.content) }
                    footer { "These pages change nothing. Times are in UTC." }
                }
            }
        };
        (self.status, Html(page.into_string())).into_response()
    }
}

pub(crate) async fn restrict(mut response: Response) -> Response {
    response.headers_mut().extend([
        (header::CONTENT_SECURITY_POLICY, POLICY.clone()),
        (header::CACHE_CONTROL, HeaderValue::from_static("no-store")),
        (header::REFERRER_POLICY, HeaderValue::from_static("no-referrer")),
        (header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff")),
    ]);
    response
}
