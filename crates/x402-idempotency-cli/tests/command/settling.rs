use std::process::{Command, Stdio};

use e2e::{
    paywall::Layering,
    shop::{Order, Shop},
    wire,
};
use x402_idempotency::{Route, operator::Standing};
use x402_idempotency_testkit::Fault;

use crate::support::{self, Ran, RunCommand, finish};

async fn strand(shop: &Shop) -> (Order, String) {
    let order = shop.strand(Fault::LoseAnswer).await;
    (order, shop.mock.settlements().last().unwrap().transaction().to_owned())
}

/// Runs `resolve --settled` on a terminal, which util-linux's `script` provides.
async fn at_a_terminal(shop: &Shop, order: &Order, hash: &str, rest: &str, typed: &str) -> Ran {
    let line = format!(r#""$PROGRAM" resolve {} --settled {hash} {rest}"#, order.key);
    let mut script = Command::new("script");
    script.args(["--quiet", "--return", "--command", &line, "/dev/null"]).env("SHELL", "/bin/sh");
    script
        .env("PROGRAM", env!("CARGO_BIN_EXE_x402-idempotency"))
        .env("X402_IDEMPOTENCY_STORE", shop.market.store_url());
    finish(script.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap(), typed).await
}

#[tokio::test]
async fn text_that_is_no_transaction_changes_nothing() {
    let shop = support::open().await;
    let (order, hash) = strand(&shop).await;
    let shown = shop.run(&["show", &order.key, "--json"], "").await.json(0);
    for (text, reason) in [
        ("oops", "64 hex digits"),
        (" ", "64 hex digits"),
        (&hash[..65], "64 hex digits"),
        (&format!("{hash}0"), "64 hex digits"),
        (&format!("{}g", &hash[..65]), "64 hex digits"),
        (&format!("https://explorer.example/tx/{}", &hash[..40]), "64 hex digits"),
        (shown["payer"].as_str().unwrap(), "64 hex digits"),
        (&order.identifier, "64 hex digits"),
        (&order.key, "the purchase's key"),
        (shown["nonce"].as_str().unwrap(), "nonce"),
    ] {
        let ran = shop.run(&["resolve", &order.key, "--settled", text, "--yes"], "").await;
        ran.assert(1, reason);
        assert!(!ran.everything().contains(&order.identifier));
        assert_eq!(shop.standing(&order).await, Some(Standing::Unresolved));
    }
}

#[tokio::test]
async fn hash_is_recorded_in_one_form_however_it_was_pasted() {
    let shop = support::open().await;
    let spellings: [fn(&str) -> String; 4] = [
        str::to_uppercase,
        |hash| hash[2..].to_owned(),
        |hash| format!(" \t{hash}\r\n"),
        |hash| format!("https://explorer.example/tx/{hash}"),
    ];
    for spell in spellings {
        let (order, hash) = strand(&shop).await;
        // With no terminal nothing is asked, and a script's own input is not taken for an answer.
        let ran = shop.run(&["resolve", &order.key, "--settled", &spell(&hash), "--json"], "n\n").await;
        assert_eq!((&ran.json(0)["transaction"], &*ran.stderr), (&hash.as_str().into(), ""));
        assert_eq!(wire::transaction(&shop.retry(&order).await), hash);
    }
}

#[tokio::test]
#[ignore = "needs util-linux"]
async fn person_at_a_terminal_is_asked_first() {
    let shop = support::open().await;
    let (order, hash) = strand(&shop).await;
    for answer in ["\n", "n\n"] {
        at_a_terminal(&shop, &order, &hash, "", answer)
            .await
            .assert(1, "Mark this purchase as settled? [y/N]");
        assert_eq!(shop.standing(&order).await, Some(Standing::Unresolved));
    }
    at_a_terminal(&shop, &order, &hash, "", "Y\n").await.assert(0, "Settled by");

    // Nobody would see a question on a standard error that is redirected.
    for rest in ["--yes", "2>/dev/null", "</dev/null"] {
        let (order, hash) = strand(&shop).await;
        at_a_terminal(&shop, &order, &hash, rest, "n\n").await.assert(0, "Settled by");
    }
}

#[tokio::test]
async fn stock_buyers_purchase_is_listed_shown_settled_and_then_handed_over() {
    let shop = support::open_with(Layering::Guarded(Route::new().any_buyer())).await;
    let buy = async || {
        let payment = shop.buyer.sign(&wire::get("/paid", &[]), None).await.unwrap();
        shop.buyer.send(wire::get("/paid", &[]), Some(&payment)).await.unwrap()
    };
    shop.mock.fail_settle(Fault::LoseAnswer);
    wire::assert_problem(&buy().await, 503, "payment_unresolved", "unknown");
    let hash = shop.mock.settlements()[0].transaction().to_owned();

    let listed = shop.run(&["list", "--json"], "").await.json(0);
    let key = listed["unresolved"][0]["key"].as_str().unwrap();
    assert_eq!(shop.run(&["show", key, "--json"], "").await.json(0)["payer"], shop.buyer.payer());
    shop.run(&["resolve", key, "--settled", &hash, "--json"], "").await.json(0);

    let retry = buy().await;
    wire::assert_served(&retry, "HIT");
    assert_eq!((wire::transaction(&retry), shop.mock.settlements().len()), (hash, 1));
}
