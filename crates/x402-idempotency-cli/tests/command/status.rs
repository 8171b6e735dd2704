use std::time::Duration;

use e2e::{chain::Chain, servers::Redis};
use serde_json::{Value, json};
use x402_idempotency::{Route, ledger::Ledger};
use x402_idempotency_testkit::Fault;

use crate::support::{self, RunCommand, book, finish, start};

fn counts(status: &Value) -> Value {
    ["sales", "purchases_retried", "undelivered", "unresolved", "unprotected"]
        .map(|it| status[it].clone())
        .into()
}

#[tokio::test]
async fn status_has_the_figures_of_its_period_and_all_that_waits() {
    let shop = support::keeping_books(Route::new()).await;
    shop.run(&["status"], "").await.assert(0, "no sales");
    book(&shop, |it| (it.retried, it.amount) = (true, Some("1500000".into()))).await;
    book(&shop, |it| (it.unprotected, it.delivered, it.amount) = (true, None, None)).await;
    book(&shop, |it| (it.refund, it.refund_amount) = (Some("0x1".into()), Some("400".into()))).await;
    book(&shop, |it| (it.delivered, it.time) = (Some(false), it.time - Duration::from_hours(1000))).await;
    book(&shop, |it| (it.asset, it.amount) = (Some("\u{1b}[2J".into()), Some("9".repeat(78)))).await;
    let oldest = shop.strand(Fault::LoseAnswer).await;
    shop.strand(Fault::LoseAnswer).await;

    let all = shop.run(&["status", "--json"], "").await.json(0);
    assert_eq!(
        (counts(&all), &all["oldest_unresolved"]["key"]),
        (json!([5, 1, 1, 2, 1]), &json!(oldest.key))
    );
    let week = shop.run(&["status", "--json", "--since", "7d"], "").await.json(0);
    assert_eq!(counts(&week), json!([4, 1, 1, 2, 1]));
    let sales = json!({ "count": 3, "amount": "1501000", "token_amount": "1.501000", "without_amount": 1 });
    assert_eq!(
        (&week["assets"][1]["sales"], &week["assets"][1]["refunded"]["amount"]),
        (&sales, &json!("400"))
    );

    let shown = shop.run(&["status"], "").await;
    let words = shown.stdout.split_whitespace().collect::<Vec<_>>().join(" ");
    for line in [
        "USDC 4 1.502 USDC and 1 of unknown amount 0.0004 USDC 1 1.50 USDC",
        &format!("\\u{{1b}}[2J 1 {} units", "9".repeat(78)),
        "Refunds owed 1 0.001 USDC x402-idempotency payout",
        "Stuck purchases 2 the oldest for",
    ] {
        assert!(words.contains(line), "{line} is not in {}", shown.stdout);
    }
}

#[tokio::test]
async fn fulfilments_wait_only_where_a_hook_has_been_called() {
    let shop = support::keeping_books(Route::new()).await;
    let waiting = async || shop.run(&["status", "--json"], "").await.json(0)["unfulfilled"].take();
    let failing = book(&shop, |_| {}).await;
    book(&shop, |it| it.namespace = "hookless".into()).await;
    assert_eq!(waiting().await, Value::Null);

    let ledger = support::sql_store(&shop.market).await.ledger().await.unwrap();
    ledger.postpone(&failing.id, Duration::from_secs(1)).await.unwrap();
    let fulfilled = book(&shop, |it| it.fulfilled = true).await;
    assert_eq!(waiting().await, 1);
    let listed = shop.run(&["sales", "--unfulfilled"], "").await.stdout;
    assert_eq!([failing, fulfilled].map(|sale| listed.contains(&sale.key.to_string())), [true, false]);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_store_with_no_ledger_shows_what_it_knows_and_no_false_zero() {
    let (shop, redis) = (support::open().await, Redis::start());
    shop.strand(Fault::LoseAnswer).await;
    assert_eq!(
        counts(&shop.run(&["status", "--json"], "").await.json(0)),
        json!([null, null, null, 1, null])
    );
    shop.run(&["status", "--ledger", shop.market.store_url()], "").await.assert(1, "no ledger here");
    finish(start(&["status", "--store", &redis.url()]), "").await.assert(0, "--ledger");

    for (store, says) in
        [(shop.market.store_url(), "1 purchase is stuck"), (&redis.url(), "There is no ledger")]
    {
        let (_process, url) = support::dashboard(store).await;
        let page = reqwest::get(url).await.unwrap().error_for_status().unwrap().text().await.unwrap();
        assert!(page.contains(says), "{page}");
    }
}

#[tokio::test]
#[ignore = "needs anvil"]
async fn a_node_gives_the_decimals_of_a_token_that_is_not_known() {
    let (shop, chain) = (support::keeping_books(Route::new()).await, Chain::start_with_id(31337).await);
    book(&shop, |it| (it.network, it.delivered) = (Some("eip155:31337".into()), Some(false))).await;
    shop.run(&["status"], "").await.assert(0, "1000 units");
    shop.run(&["status", "--rpc", chain.url()], "").await.assert(0, "0.001 tokens");
    let guess = shop.run(&["payout"], "").await;
    assert_eq!((guess.status, &*guess.stdout, guess.stderr.contains("--rpc")), (1, "", true));
    shop.run(&["payout", "--rpc", chain.url()], "").await.assert(0, ",0.001000,\n");
}
