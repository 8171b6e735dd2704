use std::{
    path::Path,
    time::{Duration, SystemTime},
};

use e2e::{
    process::eventually,
    shop::{Order, Shop},
    stores::files_under,
    wire,
};
use serde_json::Value;
use x402_idempotency::{
    ByHand, Route,
    ledger::{Ledger, Sale},
    store::Key,
};
use x402_idempotency_testkit::Fault;

use crate::support::{self, RunCommand, finish, start};

const REFUND: &str = "0x00000000000000000000000000000000000000000000000000000000000000ab";

async fn labelling() -> Shop {
    support::keeping_books(
        Route::new().label(|request| Some(request.headers.get("x-label")?.to_str().ok()?.into())),
    )
    .await
}

/// A purchase that is delivered and booked.
async fn sell(shop: &Shop, label: &str) -> Order {
    sell_with(shop, &[("x-label", label)]).await
}

async fn sell_with(shop: &Shop, headers: &[(&str, &str)]) -> Order {
    let (identifier, operator) = (wire::identifier(), shop.idempotency.operator());
    let response = shop.buyer.buy(wire::get("/paid", headers), &identifier).await;
    wire::assert_served(&response.unwrap(), "MISS");
    let key = operator.key(&identifier, None).unwrap();
    eventually("the sale", async || {
        let purchase = operator.inspect(key).await.unwrap().unwrap();
        (purchase.as_sale().delivered == Some(true) && !purchase.awaits_ledger()).then_some(())
    })
    .await;
    Order { identifier, key: key.to_string() }
}

/// A purchase that is paid and was never served.
async fn fail_to_serve(shop: &Shop, flags: &[&str]) -> (Order, String) {
    let order = shop.strand(Fault::LoseAnswer).await;
    let hash = shop.mock.settlements().pop().unwrap().transaction().to_owned();
    let ran = shop.run(&[&["resolve", &order.key, "--settled", &hash], flags].concat(), "").await;
    assert_eq!((ran.status, ran.stdout.contains("not in the ledger yet")), (0, flags.is_empty()), "{ran:?}");
    (order, hash)
}

async fn sales(shop: &Shop, flags: &[&str]) -> Vec<Value> {
    let mut listed = shop.run(&[&["sales", "--json"], flags].concat(), "").await.json(0);
    serde_json::from_value(listed["sales"].take()).unwrap()
}

async fn keys(shop: &Shop, flags: &[&str]) -> Vec<String> {
    sales(shop, flags).await.iter().map(|sale| sale["key"].as_str().unwrap().to_owned()).collect()
}

#[tokio::test]
async fn sales_are_found_by_what_people_paste() {
    let shop = labelling().await;
    assert_eq!(keys(&shop, &[]).await, [""; 0]);
    shop.run(&["sales"], "").await.assert(0, "No sales.");
    let served = sell(&shop, "order-1").await.key;
    let (Order { key: owed, .. }, hash) = fail_to_serve(&shop, &["--ledger", shop.market.store_url()]).await;
    let (both, payer) = ([&*served, &*owed], shop.buyer.payer());

    let spellings = |hex: &str| [hex.to_owned(), hex.to_uppercase(), format!(" {}\n", &hex[2..])];
    for (payer, hash) in spellings(payer).iter().zip(&spellings(&hash)) {
        assert_eq!(keys(&shop, &["--payer", payer]).await, both);
        assert_eq!(keys(&shop, &["--transaction", hash]).await, [&*owed]);
    }
    let cases: [(&[&str], &[&str]); 8] = [
        (&["--undelivered"], &[&owed]),
        (&["--label", "order-1"], &[&served]),
        (&["--route", "/paid", "--since", "24h"], &both),
        (&["--route", "/other"], &[]),
        (&["--until", "1h"], &[]),
        (&["--since", "2020-01-01", "--until", "2999-01-01T00:00:00+02:00"], &both),
        (&["--day", "2020-01-01"], &[]),
        (&["--payer", &"1".repeat(40)], &[]),
    ];
    for (flags, expected) in cases {
        assert_eq!(keys(&shop, flags).await, expected, "{flags:?}");
    }
    let sale = &sales(&shop, &["--undelivered"]).await[0];
    assert_eq!(
        (&sale["amount"], &sale["transaction"], &sale["payer"]),
        (&"1000".into(), &hash.into(), &payer.into())
    );
    shop.run(&["sales"], "").await.assert(0, "2      0.002000 USDC  0.000000 USDC");

    shop.run(&["sales", "--since", "01/02/2026"], "").await.assert(2, "year first");
    shop.run(&["sales", "--since", "2026-01-01", "--until", "2026-01-01"], "").await.assert(1, "--day");
    shop.run(&["sales", "--payer", " "], "").await.assert(2, "empty");
    finish(start(&["sales", "--ledger", shop.market.store_url()]), "").await.assert(0, &served);
    support::open().await.run(&["sales"], "").await.assert(1, "no ledger");
}

#[tokio::test]
async fn long_export_is_whole_and_no_text_becomes_a_formula() {
    const LABELS: [&str; 8] =
        ["=1+1", " +SUM(A1)", "-2", "@x", "\t=1", "a;=1", "\"\r\n=1,\u{1b}[2J", "\u{ff1d}1"];
    let shop = labelling().await;
    let (ledger, mut appends) =
        (support::sql_store(&shop.market).await.ledger().await.unwrap(), tokio::task::JoinSet::new());
    for at in 0..2100_usize {
        let id = Key::from_bytes(std::array::from_fn(|place| (at >> (8 * (place % 2))) as u8));
        let mut sale = Sale::new(id, id, SystemTime::UNIX_EPOCH + Duration::from_secs(at as u64 / 700));
        (sale.label, sale.amount) = (Some(LABELS[at % 8].into()), Some(u128::MAX.to_string()));
        let ledger = ledger.clone();
        appends.spawn(async move { ledger.append(&sale).await.unwrap() });
    }
    appends.join_all().await;

    assert_eq!(sales(&shop, &[]).await.len(), 2100);
    shop.run(&["sales"], "").await.assert(0, "714592970533970773273086675606713244055500 units");
    let exported = shop.run(&["sales", "--csv"], "").await.stdout;
    assert_eq!(exported.lines().count(), 2101);
    for delimiter in *b",;" {
        let mut reader =
            csv::ReaderBuilder::new().delimiter(delimiter).flexible(true).from_reader(exported.as_bytes());
        for row in reader.records().map(Result::unwrap) {
            let is_live = |cell: &str| cell.trim_start().starts_with(['=', '+', '-', '@', '\u{ff1d}']);
            assert!(!row.iter().any(|cell| is_live(cell) || cell.contains(char::is_control)), "{row:?}");
        }
    }
}

#[tokio::test]
async fn show_gives_the_amount_the_payer_the_route_and_the_delivery() {
    let shop = labelling().await;
    let (served, (owed, _)) = (sell(&shop, "a").await, fail_to_serve(&shop, &[]).await);
    for (order, delivered) in [(&served, true), (&owed, false)] {
        let shown = shop.run(&["show", &order.key, "--json"], "").await.json(0);
        let fields = ["amount", "payer", "route", "delivered"].map(|name| shown[name].clone());
        assert_eq!(
            fields,
            [Value::from("1000"), shop.buyer.payer().into(), "/paid".into(), delivered.into()]
        );
    }

    let bookless = support::open().await;
    let shown = bookless.run(&["show", &sell(&bookless, "a").await.key, "--json"], "").await.json(0);
    assert_eq!(
        (&shown["amount"], &shown["route"], &shown["delivered"]),
        (&"1000".into(), &Value::Null, &true.into())
    );
}

#[tokio::test]
async fn command_with_no_ledger_leaves_the_sale_to_the_sweeper() {
    let shop = labelling().await;
    let (order, _) = fail_to_serve(&shop, &[]).await;
    assert_eq!(keys(&shop, &[]).await, [""; 0]);
    shop.idempotency.operator().sweep(&ByHand).await.unwrap();
    assert_eq!(keys(&shop, &[]).await, [order.key]);
}

#[tokio::test]
async fn refund_is_checked_asked_about_and_recorded() {
    let shop = labelling().await;
    let (order, hash) = fail_to_serve(&shop, &[]).await;
    let refund =
        async |key: &str, hash: &str, input| shop.run(&["refunded", key, "--transaction", hash], input).await;
    refund(&order.key, "oops", "y\n").await.assert(1, "64 hex digits");
    refund(&order.key, &hash, "y\n").await.assert(1, "not the sale's");
    refund(&order.key, &order.key, "y\n").await.assert(1, "names the sale");
    refund(&"0".repeat(64), REFUND, "y\n").await.assert(1, "no sale");
    refund(&order.key, REFUND, "").await.assert(1, "paid 0.001000 USDC for GET /paid");

    refund(&order.key.to_uppercase(), &format!(" {} ", REFUND[2..].to_uppercase()), "Y\n")
        .await
        .assert(0, "Recorded");
    let sale = &sales(&shop, &[]).await[0];
    assert_eq!((&sale["refund"], keys(&shop, &["--undelivered"]).await.len()), (&REFUND.into(), 0));
    shop.run(&["refunded", sale["id"].as_str().unwrap(), "--transaction", REFUND, "--yes"], "")
        .await
        .assert(0, "Recorded");
    refund(&order.key, &REFUND.replace("ab", "cd"), "y\n").await.assert(1, "refunded already");
    wire::assert_problem(&shop.retry(&order).await, 410, "response_unavailable", "settled");
    assert_eq!(shop.mock.settlements().len(), 1);
}

#[tokio::test]
async fn erase_says_what_remains_and_a_retry_is_not_charged() {
    let shop = labelling().await;
    let (order, payer) = (sell(&shop, "customer-17").await, shop.buyer.payer().to_uppercase());
    shop.run(&["erase", "--payer", &payer], "n\n").await.assert(1, "nothing was erased");
    wire::assert_served(&shop.retry(&order).await, "HIT");

    let erased = shop.run(&["erase", "--payer", &payer, "--yes"], "").await;
    erased.assert(0, "Deleted stored responses: 1. Deleted labels: 1.");
    erased.assert(0, "Records that remain until 2");
    wire::assert_problem(&shop.retry(&order).await, 410, "response_unavailable", "settled");
    assert_eq!((&sales(&shop, &[]).await[0]["label"], shop.mock.settlements().len()), (&Value::Null, 1));
}

#[tokio::test]
async fn erase_deletes_a_large_response_and_does_not_claim_to_from_the_wrong_body_store() {
    let (shop, other) = (labelling().await, tempfile::tempdir().unwrap());
    sell_with(&shop, &[("x-test-bytes", "2000000")]).await;
    let erase = async |url: &str| {
        shop.run(&["erase", "--payer", shop.buyer.payer(), "--yes", "--bodies", url], "").await
    };
    let bodies = support::bodies(&shop.market);
    let kept = || files_under(Path::new(bodies.trim_start_matches("file://"))).len();

    let mistyped = other.path().join("mistyped");
    erase(&format!("file://{}", mistyped.display())).await.assert(1, "there is no folder");
    erase(&format!("file://{}", other.path().display())).await.assert(3, "was not found");
    assert_eq!((kept(), mistyped.exists()), (1, false));
    erase(&bodies).await.assert(0, "Deleted stored responses: 1.");
    assert_eq!(kept(), 0);
}
