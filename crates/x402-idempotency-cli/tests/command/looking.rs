use e2e::{paywall::Layering, wire};
use x402_idempotency::{
    Route,
    operator::Standing,
    store::{Fetch, Key, Store, Version, Write},
};
use x402_idempotency_testkit::Fault;

use crate::support::{self, NAMESPACE, RunCommand};

#[tokio::test]
async fn list_and_show_give_the_terms_and_never_the_identifier() {
    let shop = support::open().await;
    shop.run(&["list"], "").await.assert(0, "No unresolved purchases");
    wire::assert_served(&shop.buyer.get("/paid", &wire::identifier()).await.unwrap(), "MISS");
    let order = shop.strand(Fault::LoseAnswer).await;

    let listed = shop.run(&["list", "--json"], "").await.json(0);
    let shown = shop.run(&["show", &order.key, "--json"], "").await.json(0);
    assert_eq!(listed["unresolved"].as_array().unwrap(), std::slice::from_ref(&shown));
    let settled = shop.mock.settlements().pop().unwrap();
    assert_eq!(shown["nonce"], settled.authorization().payload()["authorization"]["nonce"]);
    assert_eq!((&shown["standing"], &shown["amount"]), (&"unresolved".into(), &"1000".into()));
    assert!(shown["expires_at"].as_u64() > shown["claimed_at"].as_u64());

    for arguments in [&["list"][..], &["show", &order.key]] {
        let ran = shop.run(arguments, "").await;
        for expected in [&order.key, "eip155:84532", shown["payer"].as_str().unwrap()] {
            ran.assert(0, expected);
        }
        assert!(!format!("{ran:?}{shown}").contains(&order.identifier));
    }
}

#[tokio::test]
async fn identifier_is_read_from_standard_input_only() {
    let shop = support::open().await;
    let order = shop.strand(Fault::LoseAnswer).await;
    shop.run(&["show", "-", "--namespace", NAMESPACE], &order.identifier).await.assert(0, &order.key);
    shop.run(&["show", "-"], &order.identifier).await.assert(1, "no record");
    shop.run(&["show", "-"], "short").await.assert(1, "16 to 128");

    let misplaced = shop.run(&["show", &order.identifier], "").await;
    misplaced.assert(1, "64 hex digits");
    assert!(!misplaced.everything().contains(&order.identifier));
}

#[tokio::test]
async fn buyers_text_is_printed_as_text() {
    const TRICK: &str = "\u{1b}[2J\r\n\u{9b}31m\u{7f}\u{202e}\u{1f4b0}";
    // A guard would refuse this payer. A plain route leaves that to the facilitator.
    let shop = support::open_with(Layering::Plain(Route::new())).await;
    let order = shop
        .strand_altered(Fault::Pending, |payment| payment["payload"]["authorization"]["from"] = TRICK.into())
        .await;

    let json = shop.run(&["show", &order.key, "--json"], "").await;
    assert_eq!(json.json(0)["payer"].as_str().unwrap().to_lowercase(), TRICK.to_lowercase());
    let list = shop.run(&["list"], "").await;
    assert_eq!(list.stdout.lines().count(), 2);
    let question = shop.run(&["resolve", &order.key, "--release", "--force"], "n\n").await;
    for ran in [json, list, question, shop.run(&["show", &order.key], "").await] {
        let text = ran.everything();
        assert!(
            text.contains("202e") && text.bytes().all(|byte| matches!(byte, b' '..=b'~' | b'\n')),
            "{text:?}"
        );
    }
}

#[tokio::test]
async fn long_scan_shows_progress_and_names_unreadable_records() {
    let shop = support::open().await;
    let order = shop.strand(Fault::LoseAnswer).await;
    let entry = support::sql_store(&shop.market)
        .await
        .get(&order.key.parse().unwrap(), Fetch::Record)
        .await
        .unwrap()
        .unwrap();
    for place in 0..=u8::MAX {
        let bytes = if place == 7 { "corrupt".into() } else { entry.record().clone() };
        support::sql_store(&shop.market)
            .await
            .insert(&Key::from_bytes([place; 32]), Write::new(Version::random(), bytes).open())
            .await
            .unwrap();
    }

    let ran = shop.run(&["list", "--json"], "").await;
    assert!(ran.stderr.starts_with("scanning: 38%, 99 unresolved so far\n"), "{}", ran.stderr);
    let (report, corrupt) = (ran.json(3), "07".repeat(32));
    assert_eq!(report["unresolved"].as_array().unwrap().len(), 256);
    assert_eq!(report["unreadable"].as_array().unwrap(), &[corrupt.as_str()]);
    shop.run(&["resolve", &corrupt, "--release", "--force", "--yes"], "").await.assert(1, "cannot be read");
}

#[tokio::test]
async fn purchase_marked_as_settled_is_served_with_no_second_charge() {
    let shop = support::open().await;
    let order = shop.strand(Fault::LoseAnswer).await;
    let transaction = shop.mock.settlements()[0].transaction().to_owned();
    shop.run(&["resolve", &order.key, "--settled", &transaction], "").await.assert(0, "Settled by");

    assert_eq!(wire::transaction(&shop.retry(&order).await), transaction);
    assert_eq!((shop.mock.settle_calls(), shop.mock.settlements().len()), (1, 1));
    shop.until(&order, Standing::Settled).await;
    assert_eq!(shop.run(&["show", &order.key, "--json"], "").await.json(0)["transaction"], *transaction);
    shop.run(&["resolve", &order.key, "--release", "--force", "--yes"], "").await.assert(1, "is settled");
}
