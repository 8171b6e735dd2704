use std::time::Duration;

use e2e::chain::{Chain, Rail, RpcProxy};
use serde_json::json;

use super::{Books, age, ago, assert_unchecked, entries, in_hours, made_up_hash, pay};

#[tokio::test]
#[ignore = "needs anvil"]
async fn sale_and_transfer_on_either_side_of_an_edge_are_no_difference() {
    let (books, chain) = (Books::open().await, Chain::start().await);
    let (wallet, other) = (chain.wallet().await, chain.wallet().await);
    // All are paid now: one began just before the edge, one a day before it, and one has no hash.
    for age in [700, 90_000] {
        let hash = pay(&chain, &wallet, Rail::Eip3009, 1000).await;
        books.add(wallet.address(), hash, |it| it.time = ago(age)).await;
    }
    pay(&chain, &other, Rail::Eip3009, 1000).await;
    books.add(other.address(), "", |it| (it.transaction, it.time) = (None, ago(700))).await;
    age(&chain).await;
    let run = async |flags: &[&str]| books.run(&[&["--json", "--rpc", chain.url()], flags].concat()).await;
    assert_eq!(run(&["--since", "10 min"]).await.json(0)["matched"], 0);
    assert_eq!(run(&["--since", "1h", "--until", "10min ago"]).await.json(0)["matched"], 2);
    assert_eq!(run(&["--until", "20h"]).await.json(0)["matched"], 1);
    run(&["--since", "1h", "--until", "2h"]).await.assert(1, "--until is not after --since");
    run(&["--since", "2999-01-01"]).await.assert(1, "the period is empty");
}

#[tokio::test]
#[ignore = "needs anvil"]
async fn period_with_no_sales_is_searched_at_the_accounts_of_earlier_ones() {
    let (books, chain) = (Books::open().await, Chain::start().await);
    let wallet = chain.wallet().await;
    let missed = pay(&chain, &wallet, Rail::Eip3009, 1000).await;
    age(&chain).await;
    assert_unchecked(&books.report(chain.url(), 3).await, "no sale names a recipient");

    books.add(wallet.address(), made_up_hash(), |it| it.time -= Duration::from_hours(24 * 40)).await;
    let report = books.run(&["--json", "--rpc", chain.url(), "--since", "yesterday"]).await.json(3);
    assert_eq!(entries(&report["differences"]), [("chain_only", &*missed)]);

    // A network that has no node counts until it has been out of use for a month.
    for (network, days) in [("eip155:1", 40), ("eip155:137", 5)] {
        let terms = (Some(network.into()), ago(days * 24 * 3600));
        books.add(wallet.address(), made_up_hash(), |it| (it.network, it.time) = terms).await;
    }
    let report = books.run(&["--json", "--rpc", chain.url(), "--since", "yesterday"]).await.json(3);
    let unchecked = report["unchecked"].as_array().unwrap();
    assert_eq!(unchecked.iter().map(|it| &it["network"]).collect::<Vec<_>>(), ["eip155:137"]);
}

#[tokio::test]
#[ignore = "needs anvil"]
async fn payment_that_is_not_final_or_may_be_about_to_be_booked_is_too_new() {
    let (books, chain) = (Books::open().await, Chain::start().await);
    let (wallet, node) = (chain.wallet().await, RpcProxy::start(&chain).await);
    pay(&chain, &wallet, Rail::Eip3009, 1000).await;
    chain.finalize().await;
    let hash = pay(&chain, &wallet, Rail::Eip3009, 1000).await;
    books.add(wallet.address(), hash, |it| it.time = ago(600)).await;
    // The chain goes on making blocks.
    let mut time = in_hours(0) + 100;
    node.rewrite(move |call, mut result| {
        if call.params[0] == "latest" {
            time += 1;
            result["timestamp"] = format!("{time:#x}").into();
        }
        Ok(result)
    });
    let report = books.report(node.url(), 0).await;
    assert_eq!((&report["matched"], &report["too_new"]), (&json!(0), &json!(2)), "{report:#}");
}
