//! Whatever sells without the proxy sells behind it.
//!
//! Each official seller is started twice, alone and behind the proxy, and an official client takes the same
//! [steps](traffic) at both. The buyer, the app and the facilitator must see the same things in the same order,
//! apart from [the differences](differences) that the manual states. The programs share a stopped clock and
//! draw the same random bytes, so nonces and signatures are compared too.

mod differences;
mod journal;
mod stage;
mod step;
mod traffic;

use e2e::clients::Client;
use serde_json::{Value, json};

use self::{
    journal::{Event, Journal, outline},
    stage::{Seller, Stage},
    step::Step,
};
use crate::support::Sidecar;

/// Two runs that fail alike must not pass, so the seller alone has to do what each step says.
fn assert_sells(step: &Step, events: &[Event]) {
    let settles = events.iter().filter(|event| event.is_call("/settle")).count();
    let answer = events.last().expect("a step ends with the buyer's answer");
    let outcome = (answer.status(), settles, answer.receipt()["success"] == true);
    let expected = (Some(step.status), step.settles, step.has_receipt);
    assert_eq!(outcome, expected, "status, settle calls and receipt of {step}, alone: {}", outline(events));
}

fn assert_alike(steps: &[Step], alone: Journal, proxied: Journal) {
    let mut report = differences::unlisted(None, alone.start, proxied.start);
    for (step, (alone, proxied)) in steps.iter().zip(alone.steps.into_iter().zip(proxied.steps)) {
        assert_sells(step, &alone);
        let unlisted = differences::unlisted(Some(step), alone, proxied);
        report.extend(unlisted.iter().map(|difference| format!("{step}: {difference}")));
    }
    assert!(report.is_empty(), "the proxy changes what is seen:\n{}", report.join("\n"));
}

async fn assert_booked(steps: &[Step], proxy: &Sidecar) {
    let sale = |step: &Step| Some(json!([step.route(), step.sale.as_ref()?, !step.is_protected()]));
    let mut expected: Vec<_> = steps.iter().filter_map(sale).collect();
    let sales = proxy.sales(|sales| sales.len() >= expected.len()).await;
    let summary = |sale: &Value| json!([sale["route"], sale["amount"], sale["unprotected"]]);
    let mut booked: Vec<_> = sales.iter().map(summary).collect();
    expected.sort_by_key(Value::to_string);
    booked.sort_by_key(Value::to_string);
    assert_eq!(json!(booked).to_string(), json!(expected).to_string(), "route, amount, unprotected");
}

/// The log warns once of each scheme that has passed, and of nothing else.
async fn assert_no_alarm(proxy: &Sidecar, passed: &[&str]) {
    let (log, (_, metrics)) = (proxy.process.stderr(), proxy.page("metrics").await);
    let warnings = log.lines().filter(|line| line.contains(" WARN ") || line.contains(" ERROR "));
    assert_eq!(warnings.count(), passed.len(), "{log}");
    for scheme in passed {
        assert!(log.lines().any(|line| line.contains("pass unprotected") && line.contains(scheme)), "{log}");
    }
    let is_bypass = |line: &str| line.starts_with("x402_idempotency_proxy_bypasses") && !line.ends_with(" 0");
    assert!(!metrics.lines().any(is_bypass), "{metrics}");
}

async fn sells_alike(seller: Seller, client: Client) {
    let steps = traffic::steps(seller.passed_schemes().contains(&"auth-capture"));
    let stage = Stage::new(seller, client).await;
    let alone = stage.play_alone(&steps).await;
    let (proxied, proxy) = stage.play_proxied(&steps).await;
    assert_alike(&steps, alone, proxied);
    assert_booked(&steps, &proxy).await;
    assert_no_alarm(&proxy, seller.passed_schemes()).await;
}

#[tokio::test]
#[ignore = "needs Node.js"]
async fn express_sells_alike_behind_the_proxy() {
    sells_alike(Seller::Express, Client::TypeScript).await;
}

#[tokio::test]
#[ignore = "needs Node.js"]
async fn hono_sells_alike_behind_the_proxy() {
    sells_alike(Seller::Hono, Client::TypeScript).await;
}

#[tokio::test]
#[ignore = "needs Node.js and Python"]
async fn fastapi_sells_alike_behind_the_proxy() {
    sells_alike(Seller::FastApi, Client::Python).await;
}
