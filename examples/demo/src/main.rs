//! Starts a real `x402-axum` seller and a local facilitator, buys from them over HTTP, and prints
//! what the facilitator settled. Exits non-zero if a row is not as promised.
//!
//! `cargo run -p demo -- dashboard [ADDRESS]` shows such a seller's dashboard instead.

mod dashboard;
mod seller;

use std::process::ExitCode;

use axum::{
    body::Bytes,
    http::{Request, Response},
};
use futures_util::future::try_join_all;
use x402_idempotency::{BoxError, Receipt, headers::CACHE};
use x402_idempotency_testkit::Fault;

use self::seller::{Seller, Shop};

const ID: &str = "order_5f2c9a7e41d8b306";

#[tokio::main]
async fn main() -> Result<ExitCode, BoxError> {
    match std::env::args().skip(1).collect::<Vec<_>>().as_slice() {
        [] => {}
        [word, address @ ..] if word == "dashboard" && address.len() <= 1 => {
            return dashboard::show(address.first().map_or("127.0.0.1:8404", String::as_str)).await;
        }
        _ => return Err("the demo takes no argument, or `dashboard` and perhaps an address".into()),
    }
    println!("{:<38}{:>12}{:>14}   the buyer got", "", "settlements", "handler runs");
    let rows = [
        row("buyer restarts, without the layer", (2, 2, "200, 200"), restart_without_the_layer).await?,
        row("buyer restarts, with it", (1, 1, "200 MISS, 200 HIT, same transaction"), restart).await?,
        row("same identifier, changed URL", (1, 1, "200 MISS, 409"), changed_url).await?,
        row("50 requests at once", (1, 1, "1 MISS, 49 HIT, same transaction"), fifty_at_once).await?,
        row("the settle answer is lost", (1, 1, "503, 200 HIT, same transaction"), lost_answer).await?,
        row("the seller crashes after settling", (1, 1, "no answer, 200 HIT, same transaction"), crash)
            .await?,
        row("stock client retries, without it", (2, 2, "402, 200"), async |shop| {
            stock(shop, "/unprotected").await
        })
        .await?,
        row("stock client retries, with it", (1, 1, "503, 200 HIT"), async |shop| {
            stock(shop, "/weather").await
        })
        .await?,
    ];
    Ok(if rows.contains(&false) { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// Runs one story in a shop of its own, prints what was measured, and says if that is `promised`.
async fn row(
    name: &str,
    promised: (usize, usize, &str),
    story: impl AsyncFnOnce(&Shop) -> Result<String, BoxError>,
) -> Result<bool, BoxError> {
    let shop = Shop::open().await?;
    let got = story(&shop).await?;
    let (settlements, runs) = (shop.facilitator.settlements().len(), shop.handler_runs());
    println!("{name:<38}{settlements:>12}{runs:>14}   {got}");
    let is_right = (settlements, runs, got.as_str()) == promised;
    if !is_right {
        println!("{:<38}{:>12}{:>14}   {}", "  WRONG, expected", promised.0, promised.1, promised.2);
    }
    Ok(is_right)
}

async fn restart_without_the_layer(shop: &Shop) -> Result<String, BoxError> {
    let seller = Seller::start(shop)?;
    let first = seller.buyer()?.get("/unprotected", ID).await?;
    let retry = seller.buyer()?.get("/unprotected", ID).await?;
    Ok(format!("{}, {}", summary(&first), summary(&retry)))
}

async fn restart(shop: &Shop) -> Result<String, BoxError> {
    let seller = Seller::start(shop)?;
    let first = seller.buyer()?.get("/weather", ID).await?;
    let retry = seller.buyer()?.get("/weather", ID).await?;
    Ok(format!("{}, {}, {}", summary(&first), summary(&retry), sameness(shop, &[first, retry])))
}

async fn changed_url(shop: &Shop) -> Result<String, BoxError> {
    let seller = Seller::start(shop)?;
    let first = seller.buyer()?.get("/weather?city=oslo", ID).await?;
    let other = seller.buyer()?.get("/weather?city=rome", ID).await?;
    Ok(format!("{}, {}", summary(&first), summary(&other)))
}

async fn fifty_at_once(shop: &Shop) -> Result<String, BoxError> {
    let seller = Seller::start(shop)?;
    let buyer = seller.buyer()?;
    let answers = try_join_all((0..50).map(|_| buyer.get("/weather", ID))).await?;
    let count = |wanted| answers.iter().filter(|answer| summary(answer) == wanted).count();
    Ok(format!("{} MISS, {} HIT, {}", count("200 MISS"), count("200 HIT"), sameness(shop, &answers)))
}

async fn lost_answer(shop: &Shop) -> Result<String, BoxError> {
    let seller = Seller::start(shop)?;
    shop.facilitator.fail_settle(Fault::LoseAnswer);
    let first = seller.buyer()?.get("/weather", ID).await?;
    let retry = seller.buyer()?.get("/weather", ID).await?;
    Ok(format!("{}, {}, {}", summary(&first), summary(&retry), sameness(shop, &[retry])))
}

async fn crash(shop: &Shop) -> Result<String, BoxError> {
    let seller = Seller::start(shop)?;
    let buyer = seller.buyer()?;
    shop.facilitator.fail_settle(Fault::StallAnswer);
    let crashing = async {
        shop.facilitator.stalled().await;
        drop(seller);
    };
    let (first, ()) = tokio::join!(buyer.get("/weather", ID), crashing);
    let first = first.map_or_else(|_| "no answer".to_owned(), |first| summary(&first));

    let replica = Seller::start(shop)?;
    let retry = replica.buyer()?.get("/weather", ID).await?;
    Ok(format!("{first}, {}, {}", summary(&retry), sameness(shop, &[retry])))
}

/// A buyer with no identifier, whose settle answer is lost.
async fn stock(shop: &Shop, path: &str) -> Result<String, BoxError> {
    let seller = Seller::start(shop)?;
    let (buyer, request) = (seller.buyer()?, Request::get(path).body(Bytes::new())?);
    let buy = async || buyer.send(request.clone(), Some(&buyer.sign(&request, None).await?)).await;
    shop.facilitator.fail_settle(Fault::LoseAnswer);
    Ok(format!("{}, {}", summary(&buy().await?), summary(&buy().await?)))
}

fn summary(response: &Response<Bytes>) -> String {
    let cache = response.headers().get(CACHE).and_then(|value| value.to_str().ok());
    format!("{} {}", response.status().as_u16(), cache.unwrap_or_default()).trim_end().to_owned()
}

/// Whether all answers have one body, and the transaction that is in the facilitator's ledger.
fn sameness(shop: &Shop, answers: &[Response<Bytes>]) -> &'static str {
    let settlements = shop.facilitator.settlements();
    let settled = settlements.first().map(|settlement| settlement.transaction());
    let is_same = |answer: &Response<Bytes>| {
        Receipt::from_headers(answer.headers()).is_some_and(|receipt| receipt.transaction() == settled)
            && answer.body() == answers[0].body()
    };
    if answers.iter().all(is_same) { "same transaction" } else { "different answers" }
}
