//! A search must never say that nobody was charged when it cannot know.

use e2e::{process::eventually, wire};
use x402_idempotency::Route;
use x402_idempotency_testkit::Fault;

use crate::support::{self, RunCommand};

#[tokio::test]
async fn a_link_finds_its_sale_and_what_is_no_hash_or_address_is_refused() {
    let shop = support::keeping_books(Route::new()).await;
    let hash = wire::transaction(&shop.buyer.get("/paid", &wire::identifier()).await.unwrap());
    let payer = shop.buyer.payer();
    for (flag, text) in [
        ("--transaction", format!("https://explorer.example/tx/{hash}#eventlog")),
        ("--transaction", format!(" explorer.example/tx/{hash}/?tab=logs ")),
        ("--payer", format!("https://explorer.example/address/{payer}")),
    ] {
        let found =
            async || shop.run(&["sales", "--json", flag, &text], "").await.json(0)["sales"].get(0).cloned();
        assert_eq!(eventually("the sale", found).await["transaction"], *hash);
    }
    for (arguments, says) in [
        (["sales", "--json", "--transaction", &hash[..34]], "not a whole hash"),
        (["sales", "--csv", "--transaction", payer], "not a whole hash"),
        (["sales", "--json", "--payer", "bob"], "not an address"),
        (["sales", "--json", "--payer", &hash], "not an address"),
        (["erase", "--yes", "--payer", "bob"], "not an address"),
    ] {
        let ran = shop.run(&arguments, "").await;
        ran.assert(1, says);
        assert_eq!(ran.stdout, "");
    }
}

#[tokio::test]
async fn a_search_by_payer_shows_that_payers_unresolved_purchases() {
    let shop = support::keeping_books(Route::new()).await;
    let (order, payer) = (shop.strand(Fault::LoseAnswer).await, shop.buyer.payer().to_uppercase());
    for flags in [&[][..], &["--csv"], &["--json"], &["--ledger", shop.market.store_url()]] {
        shop.run(&[&["sales", "--payer", &payer], flags].concat(), "").await.assert(0, &order.key);
    }
    let other = shop.run(&["sales", "--json", "--payer", &"1".repeat(40)], "").await.json(0);
    assert_eq!(other, serde_json::json!({ "sales": [], "unresolved": [] }));
}
