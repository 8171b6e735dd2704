//! Asks those who can prove what became of a payment: the resolver, and a trusted outcome lookup.

use std::time::{Duration, SystemTime};

use http::HeaderMap;
use reqwest::{Client, Url};
use serde_json::Value;
use x402_idempotency::{Resolution, Resolver};

use crate::{
    answer,
    payment::{Payment, identifier_header},
    record::Finding,
};

const TIMEOUT: Duration = Duration::from_secs(20);

pub(crate) struct Provers {
    pub(crate) resolver: Box<dyn Resolver>,
    pub(crate) lookups: Vec<Lookup>,
    pub(crate) clock_skew: Duration,
}

/// An outcome lookup that speaks for the URLs under `routes`.
pub(crate) struct Lookup {
    pub(crate) routes: Url,
    pub(crate) path: String,
}

impl Provers {
    pub(crate) async fn ask(
        &self,
        client: &Client,
        payment: &Payment,
        identifier: &str,
        credentials: HeaderMap,
    ) -> Option<Finding> {
        let findings = tokio::join!(
            self.ask_resolver(payment),
            self.ask_lookup(client, payment, identifier, credentials)
        );
        // Where the two disagree, believe the one that does not lead to another payment.
        match findings {
            (Some(settled @ Finding::Settled(_)), _) | (_, Some(settled @ Finding::Settled(_))) => {
                Some(settled)
            }
            (chain, seller) => chain.or(seller),
        }
    }

    async fn ask_resolver(&self, payment: &Payment) -> Option<Finding> {
        let authorization = payment.authorization()?;
        let resolution = tokio::time::timeout(TIMEOUT, self.resolver.resolve(&authorization)).await;
        match resolution.unwrap_or_else(|elapsed| Err(elapsed.into())) {
            Ok(Resolution::Settled { transaction, .. }) => Some(Finding::Settled(Some(transaction))),
            Ok(Resolution::Never) => Some(Finding::Never),
            Ok(_) => None,
            Err(error) => {
                tracing::warn!(error = without_signatures(&error.to_string()), "the resolver failed");
                None
            }
        }
    }

    async fn ask_lookup(
        &self,
        client: &Client,
        payment: &Payment,
        identifier: &str,
        credentials: HeaderMap,
    ) -> Option<Finding> {
        let lookups = self.lookups.iter().filter(|lookup| lookup.covers(&payment.url));
        let lookup = lookups.max_by_key(|lookup| lookup.routes.path().len())?;
        let may_be_another_scope = payment.had_credentials && credentials.is_empty();

        let asked_at = SystemTime::now();
        let request = client.get(lookup.url()).headers(credentials).headers(identifier_header(identifier));
        let answer = async {
            let response = request.timeout(TIMEOUT).send().await?.error_for_status()?;
            Ok::<_, reqwest::Error>((
                answer::date(response.headers()),
                answer::bounded(response).json().await?,
            ))
        };
        let (sellers_time, json): (_, Value) = answer
            .await
            .inspect_err(|error| tracing::warn!(status = ?error.status(), "the outcome lookup failed"))
            .ok()?;

        match json["outcome"].as_str()? {
            "settled" => {
                Some(Finding::Settled(answer::quotable(json["receipt"]["transaction"].as_str(), identifier)))
            }
            "no_record" if !may_be_another_scope => {
                // Until the authorization expires, a request still on its way can settle it.
                let expired = [asked_at, sellers_time.unwrap_or(asked_at)]
                    .into_iter()
                    .all(|now| payment.has_expired(now, self.clock_skew));
                let age = payment.signed_at()?.elapsed().ok()?.saturating_add(self.clock_skew);
                let remembered = age < Duration::from_secs(json["remembers_seconds"].as_u64()?);
                (expired && remembered).then_some(Finding::Never)
            }
            _ => None,
        }
    }
}

impl Lookup {
    fn covers(&self, url: &Url) -> bool {
        let rest = url.path().strip_prefix(self.routes.path().trim_end_matches('/'));
        url.origin() == self.routes.origin()
            && rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }

    fn url(&self) -> Url {
        let mut url = self.routes.clone();
        url.set_path(&self.path);
        url
    }
}

/// A resolver's error can quote the authorization that it was given. A hash is shorter than this.
fn without_signatures(text: &str) -> String {
    let words = text.split_inclusive(|c: char| !c.is_ascii_alphanumeric() && !"+/".contains(c));
    words.map(|word| if word.len() > 80 { "[…]" } else { word }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lookup_covers_whole_segments_of_its_own_origin() {
        let lookup = Lookup { routes: "https://a.example/v1/".parse().unwrap(), path: "//b.example".into() };
        let covers = |url: &str| lookup.covers(&url.parse().unwrap());
        assert!(covers("https://a.example/v1") && covers("https://a.example/v1/report?day=1"));
        for other in ["https://a.example/v10", "http://a.example/v1", "https://a.example:444/v1"] {
            assert!(!covers(other), "{other}");
        }
        assert_eq!(lookup.url().origin(), lookup.routes.origin());
    }
}
