use std::time::{Duration, SystemTime};

use e2e::{
    chain::{Call, Chain, MULTICALL3, SELLER, TOKEN, abi},
    seller::PAYER,
    servers::free_port,
    shop::Shop,
    solana::{self, Cluster},
};
use serde_json::{Value, json};
use x402_idempotency::{Route, ledger::Sale};

use crate::support::{self, Ran, RunCommand, book, finish};

const OTHER: &str = "0x00000000000000000000000000000000000000bb";

fn hash(digit: &str) -> String {
    format!("0x{}", digit.repeat(64))
}

async fn owe(shop: &Shop, payer: &str) -> Sale {
    book(shop, |it| (it.delivered, it.payer) = (Some(false), Some(payer.into()))).await
}

async fn refunded(shop: &Shop, sale: &Sale, hash: &str, flags: &[&str]) -> Ran {
    shop.run(&[&["refunded", &sale.key.to_string(), "--transaction", hash, "--yes"], flags].concat(), "")
        .await
}

async fn owed(shop: &Shop) -> Value {
    shop.run(&["status", "--json"], "").await.json(0)["undelivered"].take()
}

async fn with_nodes_in_variable(shop: &Shop, nodes: &str, arguments: &[&str]) -> Ran {
    let mut command = support::command();
    command.args(arguments).args(["--store", shop.market.store_url()]).env("X402_IDEMPOTENCY_RPC", nodes);
    finish(command.spawn().unwrap(), "").await
}

pub fn transfer(to: &str, units: u64) -> Call {
    Call::new(TOKEN, abi::transferCall { to: to.parse().unwrap(), value: units.try_into().unwrap() })
}

#[tokio::test]
async fn no_payment_is_a_refund_and_a_wrong_record_can_be_corrected() {
    let shop = support::keeping_books(Route::new()).await;
    let (sale, other) = (owe(&shop, PAYER).await, book(&shop, |_| {}).await);
    let link = format!("https://basescan.org/tx/{}", other.transaction.unwrap());
    refunded(&shop, &sale, &link, &[]).await.assert(1, &format!("the payment of the sale {}", other.key));

    refunded(&shop, &sale, &hash("a"), &[]).await.assert(0, "No node has checked it");
    refunded(&shop, &sale, &hash("b"), &[]).await.assert(1, "--replace");
    refunded(&shop, &sale, &link, &["--replace"]).await.assert(1, "the payment of the sale");
    refunded(&shop, &sale, &hash("b"), &["--replace"]).await.assert(0, "Recorded");
    shop.run(&["sales", "--csv"], "").await.assert(0, &hash("b"));

    let remove = ["refunded", &sale.key.to_string(), "--remove"];
    shop.run(&remove, "n\n").await.assert(1, "nothing was recorded");
    assert_eq!(owed(&shop).await, 0);
    shop.run(&remove, "y\n").await.assert(0, "no refund now");
    assert_eq!(owed(&shop).await, 1);
}

#[tokio::test]
async fn a_node_that_is_down_records_nothing_and_its_key_is_not_printed() {
    let shop = support::keeping_books(Route::new()).await;
    let node = format!("http://127.0.0.1:{}/v2/api-key", free_port());
    let ran = refunded(&shop, &owe(&shop, PAYER).await, &hash("a"), &["--rpc", &node]).await;
    ran.assert(1, "could not be read");
    assert_eq!((ran.everything().contains("api-key"), owed(&shop).await), (false, json!(1)));
}

#[tokio::test]
async fn the_nodes_in_the_variable_are_asked_and_none_is_no_node() {
    let shop = support::keeping_books(Route::new()).await;
    let (key, hash) = (owe(&shop, PAYER).await.key.to_string(), hash("a"));
    let down = format!("http://127.0.0.1:{0}/a http://127.0.0.1:{0}/b", free_port());
    let record = ["refunded", &key, "--transaction", &hash, "--yes"];
    for (nodes, arguments, status, says) in [
        (&*down, &record[..], 1, "could not be read"),
        (&down, &["status"], 0, "node 2 named no network"),
        ("none", &[&record[..], &["--partial"]].concat(), 1, "--partial needs a node"),
        ("none", &["refunded", "--batch", "--transaction", &hash], 1, "--batch needs a node"),
        ("none", &["reconcile"], 1, "with no node"),
        ("none", &record, 0, "No node has checked it"),
        (&down, &["refunded", &key, "--remove", "--yes"], 0, "no refund now"),
        (&down, &[&record[..], &["--rpc", "none"]].concat(), 0, "No node has checked it"),
    ] {
        with_nodes_in_variable(&shop, nodes, arguments).await.assert(status, says);
    }
}

#[tokio::test]
async fn a_stripe_sale_is_left_out_of_the_payout_file_and_its_refund_is_recorded() {
    let shop = support::keeping_books(Route::new()).await;
    let sale = book(&shop, |it| {
        [it.scheme, it.network, it.asset, it.transaction] =
            ["stripe/charge", "stripe", "usd", "pi_3MtwBwLkdIwHu7ix28a3tqPa"].map(|it| Some(it.into()));
        (it.payer, it.unprotected, it.delivered) = (None, true, Some(false));
    })
    .await;
    for lines in [0, 2] {
        let written = shop.run(&["payout"], "").await;
        written.assert(3, &format!("{} is left out", sale.key));
        assert_eq!(written.stdout.lines().count(), lines);
        owe(&shop, PAYER).await;
    }
    let (refund, node) = ("re_1Nispe2eZvKYlo2Cd31jOCgZ", format!("http://127.0.0.1:{}", free_port()));
    refunded(&shop, &sale, refund, &["--rpc", &node]).await.assert(0, refund);
    shop.run(&["payout"], "").await.assert(0, "Transfers: 1. Sales: 2.");
}

#[tokio::test]
async fn a_payout_file_cannot_skip_the_older_sales_that_a_batch_is_recorded_for() {
    let shop = support::keeping_books(Route::new()).await;
    for [flag, value] in [["--day", "today"], ["--since", "1d"]] {
        shop.run(&["payout", flag, value], "").await.assert(2, flag);
    }
}

#[tokio::test]
async fn the_payout_file_has_a_line_for_each_payer_and_nothing_that_a_buyer_wrote() {
    let shop = support::keeping_books(Route::new()).await;
    shop.run(&["payout"], "").await.assert(0, "No refund is owed");
    for payer in [PAYER, &PAYER.to_lowercase(), OTHER] {
        owe(&shop, payer).await;
    }
    book(&shop, |_| {}).await;
    book(&shop, |it| (it.delivered, it.time) = (Some(false), SystemTime::now() - Duration::from_secs(1)))
        .await;
    let [token, payer] = [&TOKEN.to_string(), PAYER].map(str::to_lowercase);
    let file = |amount: &str| {
        format!(
            "token_type,token_address,receiver,amount,id\nerc20,{token},{OTHER},0.001000,\nerc20,{token},{payer},{amount},\n"
        )
    };
    let written = shop.run(&["payout"], "").await;
    written.assert(0, "last 30 minutes");
    assert_eq!(written.stdout, file("0.002000"));

    let forged = owe(&shop, &format!("{OTHER},9,\nerc20,{token},{OTHER}")).await;
    let written = shop.run(&["payout", "--until", "0s"], "").await;
    written.assert(3, &format!("{} is left out", forged.key));
    assert_eq!(written.stdout, file("0.003000"));

    book(&shop, |it| {
        [it.network, it.asset, it.payer] =
            [solana::NETWORK, solana::TOKEN, solana::SELLER].map(|it| Some(it.into()));
        it.delivered = Some(false);
    })
    .await;
    shop.run(&["payout"], "").await.assert(1, "--network");
    let written = shop.run(&["payout", "--network", solana::NETWORK], "").await.stdout;
    assert_eq!(
        written,
        format!("token_address,receiver,amount\n{},{},0.001000\n", solana::TOKEN, solana::SELLER)
    );
}

#[tokio::test]
#[ignore = "needs anvil"]
async fn a_node_must_show_the_money_going_to_the_payer() {
    let (shop, chain) = (support::keeping_books(Route::new()).await, Chain::start().await);
    let (sale, node) = (owe(&shop, PAYER).await, ["--rpc", chain.url()]);
    let payer = PAYER.parse().unwrap();
    chain.fund(SELLER).await;
    chain.fund(payer).await;
    let mint = Call::new(TOKEN, abi::mintCall { to: payer, value: 1000.try_into().unwrap() });
    let reverted = chain.submit(SELLER, transfer(PAYER, u64::MAX)).await;
    assert!(!chain.succeeded(reverted).await);
    for (wrong, cause) in [
        (hash("a"), "no such transaction"),
        (reverted.to_string(), "no such transaction"),
        (chain.send(SELLER, transfer(OTHER, 1000)).await.to_string(), "moved none"),
        (chain.send(payer, transfer(PAYER, 1000)).await.to_string(), "moved none"),
        (chain.send(SELLER, mint).await.to_string(), "moved none"),
        (chain.send(SELLER, transfer(PAYER, 999)).await.to_string(), "--partial"),
    ] {
        refunded(&shop, &sale, &wrong, &node).await.assert(1, cause);
    }
    assert_eq!(owed(&shop).await, 1);

    let right = chain.send(SELLER, transfer(PAYER, 1000)).await.to_string();
    refunded(&shop, &sale, &right, &node).await.assert(0, "A node showed 0.001 USDC");
    let block: Value = chain.rpc("eth_getBlockByNumber", json!(["latest", false])).await;
    let time = u64::from_str_radix(&block["timestamp"].as_str().unwrap()[2..], 16).unwrap();
    let booked = shop.run(&["sales", "--json"], "").await.json(0)["sales"][0].take();
    assert_eq!((&booked["refund_amount"], &booked["refunded_at"]), (&json!("1000"), &json!(time)));
    refunded(&shop, &owe(&shop, PAYER).await, &right, &node)
        .await
        .assert(1, "already recorded for other sales");
}

#[tokio::test]
#[ignore = "needs anvil"]
async fn one_transaction_that_sends_the_payout_file_is_recorded_for_all_that_it_paid() {
    let (shop, chain) = (support::keeping_books(Route::new()).await, Chain::start().await);
    for payer in [PAYER, PAYER, OTHER] {
        owe(&shop, payer).await;
    }
    let file = shop.run(&["payout"], "").await.stdout;
    let calls = file.lines().skip(1).map(|line| {
        let cells: Vec<_> = line.split(',').collect();
        let data = transfer(cells[2], cells[3].replace('.', "").parse().unwrap()).data;
        abi::Call1 { target: cells[1].parse().unwrap(), data }
    });
    chain.fund(SELLER).await;
    chain.send(SELLER, transfer(&MULTICALL3.to_string(), 3000)).await;
    let sent = chain.send(SELLER, Call::new(MULTICALL3, abi::aggregateCall { calls: calls.collect() })).await;
    owe(&shop, OTHER).await;

    let record = ["refunded", "--batch", "--transaction", &sent.to_string(), "--rpc", chain.url()];
    shop.run(&record, "n\n").await.assert(1, "nothing was recorded");
    shop.run(&record, "y\n").await.assert(0, ": 3. Recorded before: 0.");
    shop.run(&record, "y\n").await.assert(0, ": 0. Recorded before: 3.");
    assert_eq!(owed(&shop).await, 1);
}

#[tokio::test]
#[ignore = "needs Node.js"]
async fn a_refund_on_solana_is_checked_by_the_owner_of_the_token_account() {
    let (shop, cluster) = (support::keeping_books(Route::new()).await, Cluster::start().await);
    let treasury = cluster.wallet().await;
    // The cluster's payments go to this wallet, so it stands for the buyer.
    let sale = book(&shop, |it| {
        [it.network, it.asset, it.payer] =
            [solana::NETWORK, solana::TOKEN, solana::SELLER].map(|it| Some(it.into()));
        (it.delivered, it.time) = (Some(false), SystemTime::UNIX_EPOCH);
    })
    .await;
    for (mint, status, says) in
        [(solana::TOKEN_2022, 1, "moved none"), (solana::TOKEN, 0, "A node showed 0.001 USDC")]
    {
        let sent = cluster.submit(&cluster.build(&treasury, mint, "official").await).await;
        cluster.advance(solana::FINALITY).await;
        refunded(&shop, &sale, &sent, &["--rpc", &cluster.rpc()]).await.assert(status, says);
    }
}
