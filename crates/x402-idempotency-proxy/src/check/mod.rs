//! Proves a set-up from outside, before money flows.
//!
//! A [`Check`] marks its requests with a header. The proxy answers a marked payment by itself, with what it saw, and never
//! lets that payment's signature reach the app. So nothing can be charged, and nothing is stored.

mod answer;
mod offer;
mod payment;

pub(crate) use self::answer::{MARK, answer};

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use http_body_util::{BodyExt, Limited};
use reqwest::{Client, Url};
use serde::Serialize;
use x402_idempotency::{Resolution, Resolver};

use self::{answer::Report, offer::Offer};
use crate::{error::SetupError, outbound};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(75);
const MAX_ANSWER_BYTES: usize = 1024 * 1024;
const MAX_OFFERS: usize = 32;

/// A check of one paid URL.
#[derive(derive_more::Debug)]
#[debug("Check {{ .. }}")]
#[must_use]
pub struct Check {
    client: Client,
    url: Url,
    method: Method,
    headers: HeaderMap,
    body: Bytes,
}

/// One line of a check's report.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// How much it matters.
    pub level: Level,
    /// What was found, and how to mend it. It can quote the seller's app, so escape it before you show it.
    pub text: String,
}

/// How much a [`Finding`] matters, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    /// It is as it should be.
    Ok,
    /// It is worth knowing, and needs no change.
    Note,
    /// It could not be checked, or it is a risk that the seller has accepted.
    Warning,
    /// The promises cannot be kept.
    Wrong,
}

impl Level {
    /// A finding at this level.
    pub fn says(self, text: impl Into<String>) -> Finding {
        Finding { level: self, text: text.into() }
    }
}

impl Check {
    /// `url` is a paid one, as buyers reach it.
    pub fn new(url: &str) -> Result<Self, SetupError> {
        let (client, url) = outbound::client_for("paid", url.trim())?;
        Ok(Self { client, url, method: Method::GET, headers: HeaderMap::new(), body: Bytes::new() })
    }

    /// The rest of the request that reaches the paywall. By default it is a bare `GET`.
    pub fn request(self, method: Method, headers: HeaderMap, body: impl Into<Bytes>) -> Self {
        Self { method, headers, body: body.into(), ..self }
    }

    /// Reads the challenge, and tries each of its offers. `nodes` is the resolver that the proxy has, if it has one.
    pub async fn run(&self, nodes: Option<&dyn Resolver>) -> Vec<Finding> {
        let (challenge, offers) = match self.offers().await {
            Ok(read) => read,
            Err(problem) => return vec![Level::Wrong.says(problem)],
        };
        let is_proxied = challenge.contains_key(MARK);
        let mut findings = vec![match is_proxied {
            true => Level::Ok.says("The request went through the proxy."),
            false => Level::Wrong.says(
                "The request did not go through the proxy. Give the URL of the proxy's --listen address, and send buyers there.",
            ),
        }];
        let mut networks = Vec::new();
        for offer in &offers {
            if offer.passes {
                findings.push(
                    Level::Note.says(format!("{offer} passes unprotected, so a retry can be charged again.")),
                );
            } else {
                findings.push(Level::Ok.says(format!("{offer} is protected.")));
            }
            if is_proxied && offer.has_facilitator() {
                findings.extend(
                    self.try_offer(offer).await.unwrap_or_else(|problem| vec![Level::Wrong.says(problem)]),
                );
            }
            if !offer.passes && !networks.contains(&&offer.network) {
                networks.push(&offer.network);
                findings.push(try_node(offer, nodes).await);
            }
        }
        if networks.is_empty() {
            findings.push(Level::Wrong.says("No offer is protected. Add one of the `exact` scheme."));
        }
        findings
    }

    async fn offers(&self) -> Result<(HeaderMap, Vec<Offer>), String> {
        let (status, headers, body) = self.send(HeaderValue::from_static("1"), HeaderMap::new()).await?;
        let mut offers = Offer::all_in(&headers, &body);
        // The facilitator may need the credentials of a paywall's call, which only a protected offer gives the proxy.
        offers.sort_by_key(|offer| offer.passes);
        offers.truncate(MAX_OFFERS);
        let mend = match status.as_u16() {
            402 | 412 if !offers.is_empty() => return Ok((headers, offers)),
            402 => "Its challenge has no offer that can be read",
            300..=399 => "Give the URL that it redirects to",
            401 | 403 => "Give the app's credentials with --header",
            502..=504 if headers.contains_key(MARK) => {
                "The proxy gets no answer from the app. Start it, or mend --upstream"
            }
            _ => "Give a URL that has a paywall, with its --method",
        };
        Err(format!("The URL answered {status} to a request with no payment. {mend}."))
    }

    async fn try_offer(&self, offer: &Offer) -> Result<Vec<Finding>, String> {
        let payment = if offer.passes { Some(HeaderMap::new()) } else { payment::headers(offer) };
        let Some(payment) = payment else {
            return Ok(vec![
                Level::Warning
                    .says(format!("{offer} was not tried, since no payment could be made up for it.")),
            ]);
        };
        let (status, _, body) = self.send(offer.kind(), payment).await?;
        let report: Report = serde_json::from_slice(&body).map_err(|_| {
            format!("The proxy answered {status} to the check of {offer}. Update it, and see its log.")
        })?;
        let mut findings = vec![match report.is_offered {
            Some(true) => Level::Ok.says(format!("The facilitator offers {offer}.")),
            // A v1 paywall does not ask, so a facilitator may take more than it lists.
            Some(false) if offer.challenge["x402Version"] == 1 => {
                Level::Warning.says(format!("The facilitator does not list {offer} for x402 v1. Make sure that it takes it."))
            }
            Some(false) => Level::Wrong.says(format!(
                "The facilitator does not offer {offer}. Add a --facilitator that does, or take the offer out."
            )),
            None => Level::Wrong.says(
                "The facilitator did not say what it offers. Mend --facilitator, or give the proxy its credentials.",
            ),
        }];
        if offer.passes || offer.is_bound_by_nonce() {
            return Ok(findings);
        }
        findings.push(match (report.has_called, report.app_status) {
            (true, _) => Level::Ok.says(format!("The paywall's call for {offer} came back to the proxy.")),
            (false, Some(status)) => Level::Wrong.says(format!(
                "The paywall answered {status} to a payment of {offer}, and its call did not come back to the proxy. Set its \
                 facilitator URL to the proxy's --facilitator-listen address, or to X402_FACILITATOR_URL if the proxy starts the \
                 app. At a gateway, set it to the --facilitator-path, with the token."
            )),
            (false, None) => Level::Wrong.says(format!("The app gave no answer to a payment of {offer}. See its log.")),
        });
        if report.lacks_node {
            findings.push(Level::Warning.says(format!(
                "The proxy itself has no node for {}. Give it --rpc with one, in place of `none`.",
                offer.network
            )));
        }
        if report.has_other_terms {
            findings.push(Level::Wrong.says(format!(
                "The paywall's call for {offer} has other terms than its challenge, so the proxy refuses it. Make them the same."
            )));
        } else if report.has_called && !report.has_verdict {
            findings.push(Level::Wrong.says(format!(
                "The facilitator gave no verdict on a payment of {offer}. Mend --facilitator, or give the proxy its credentials."
            )));
        }
        Ok(findings)
    }

    async fn send(
        &self,
        mark: HeaderValue,
        payment: HeaderMap,
    ) -> Result<(StatusCode, HeaderMap, Bytes), String> {
        let request =
            self.client.request(self.method.clone(), self.url.clone()).headers(self.headers.clone());
        let request =
            request.headers(payment).header(MARK, mark).body(self.body.clone()).timeout(REQUEST_TIMEOUT);
        let response = request.send().await.map_err(|error| {
            format!(
                "The URL gave no answer: {}. Start the proxy, or mend the URL.",
                outbound::describe(error)
            )
        })?;
        let (head, body) = http::Response::from(response).into_parts();
        let body = Limited::new(body, MAX_ANSWER_BYTES).collect().await.map(|whole| whole.to_bytes());
        Ok((head.status, head.headers, body.unwrap_or_default()))
    }
}

/// Asks about a payment that was never made.
async fn try_node(offer: &Offer, nodes: Option<&dyn Resolver>) -> Finding {
    let network = &offer.network;
    let Some(unpaid) = payment::expired(offer).filter(|unpaid| unpaid.is_on_known_rail()) else {
        return Level::Warning.says(format!(
            "No node can prove a payment of {offer}, so a purchase whose settle answer is lost may have to be resolved by hand."
        ));
    };
    let Some(nodes) = nodes else {
        return Level::Wrong.says(format!("{network} has no node. Give --rpc one, here and to the proxy."));
    };
    match nodes.resolve(&unpaid).await {
        // On Solana nothing shows that a blockhash that was made up has expired.
        Ok(answer) if answer == Resolution::Never || unpaid.solana_message().is_some() => {
            Level::Ok.says(format!("{network} has a node that can prove what became of a payment."))
        }
        Ok(_) => Level::Wrong.says(format!(
            "The node of {network} cannot prove that a payment has expired. Give --rpc one that has the `finalized` block."
        )),
        Err(error) => Level::Wrong.says(format!(
            "{network} has no node that can prove what became of a payment: {error}. Give --rpc one, here and to the proxy."
        )),
    }
}
