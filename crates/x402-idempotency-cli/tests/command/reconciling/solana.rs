use e2e::{
    process::eventually,
    solana::{Cluster, FEE_PAYER, FINALITY, NETWORK, SELLER, TOKEN, TOKEN_2022},
    wire,
};
use serde_json::json;
use x402_idempotency_reconcile::{Lookup, Nodes, U256};

use super::{Books, assert_unchecked, entries};
use crate::support;

/// Enough slots for all before them to be final, and older than any sale takes to settle.
const HOURS: u64 = 20_000;

async fn book(books: &Books, payer: &str, id: &str, mint: &str, amount: u64) {
    let terms = [NETWORK, mint, SELLER, &amount.to_string()].map(|text| Some(text.to_owned()));
    books.add(payer, id, |it| [it.network, it.asset, it.recipient, it.amount] = terms).await;
}

async fn sell(books: &Books, cluster: &Cluster, wallet: &str, paid: u64) -> String {
    let id = cluster.send(FEE_PAYER, TOKEN, &[(wallet, SELLER, paid)]).await;
    book(books, wallet, &id, TOKEN, 1000).await;
    id
}

#[tokio::test]
#[ignore = "needs Node.js"]
async fn each_transfer_and_each_sale_is_called_what_it_is() {
    let cluster = Cluster::start().await;
    let books = Books::of(support::on_solana(&cluster).await).await;
    let (wallet, other, rpc) = (cluster.wallet().await, cluster.wallet().await, cluster.rpc());
    let mut payment = cluster.build(&wallet, TOKEN, "official").await;
    payment["extensions"]["payment-identifier"]["info"] =
        json!({ "required": true, "id": wire::identifier() });
    wire::assert_served(&books.shop.pay(&payment, &[]).await, "MISS");
    eventually("the sale", async || books.sales().await.pop()).await;
    assert_eq!(books.report(&rpc, 0).await["too_new"], 1);

    cluster.inject("drop_answer").await;
    let order =
        books.shop.send_to_strand(wire::identifier(), &cluster.build(&other, TOKEN, "official").await).await;
    let unresolved = cluster.transfers(&other).await.remove(0).transaction;
    let missed = cluster.send(FEE_PAYER, TOKEN, &[(&other, SELLER, 1000)]).await;
    let odd = cluster.send(FEE_PAYER, TOKEN, &[(&other, SELLER, 1234)]).await;
    let short = sell(&books, &cluster, &wallet, 900).await;
    let failed = sell(&books, &cluster, &wallet, 99_000_000).await;
    let made_up = bs58::encode([7; 64]).into_string();
    book(&books, &wallet, &made_up, TOKEN, 1000).await;
    let legs = [(&*wallet, SELLER, 1000), (&wallet, SELLER, 500), (&other, SELLER, 700)];
    let batch = cluster.send(FEE_PAYER, TOKEN_2022, &legs).await;
    for (payer, _, amount) in legs {
        book(&books, payer, &batch, TOKEN_2022, amount).await;
    }
    let top_up = cluster.send(&wallet, TOKEN, &[(&wallet, SELLER, 50_000)]).await;
    let dust = cluster.send(&wallet, TOKEN, &[(&wallet, SELLER, 1)]).await;
    cluster.advance(HOURS).await;

    let report = books.report(&rpc, 3).await;
    let mut found = entries(&report["differences"]);
    let mut expected = [
        ("amount", &*short),
        ("chain_only", &missed),
        ("chain_only", &odd),
        ("ledger_only", &failed),
        ("ledger_only", &made_up),
    ];
    found.sort_unstable();
    expected.sort_unstable();
    assert_eq!(found, expected);
    assert_eq!(entries(&report["apart"]), [("top_up", &*top_up), ("dust", &dust)]);
    assert_eq!(entries(&report["unresolved"]), [("unresolved", &*unresolved)]);
    assert_eq!(report["unresolved"][0]["key"], order.key);
    assert_eq!((&report["matched"], &report["unchecked"]), (&json!(4), &json!([])), "{report:#}");
    for flaws in [json!({ "pageSize": 1 }), json!({ "pageSize": 3, "answersInARow": 25 })] {
        assert_eq!(books.report(&cluster.node(flaws).await, 3).await, report);
    }
}

#[tokio::test]
#[ignore = "needs Node.js"]
async fn bad_node_gives_no_difference_and_no_all_clear() {
    let (cluster, books) = (Cluster::start().await, Books::open().await);
    let (wallet, start) = (cluster.wallet().await, cluster.advance(0).await);
    let first = sell(&books, &cluster, &wallet, 1000).await;
    let middle = cluster.advance(3).await;
    let missed = cluster.send(FEE_PAYER, TOKEN, &[(&wallet, SELLER, 1000)]).await;
    sell(&books, &cluster, &wallet, 1000).await;
    let end = cluster.advance(HOURS).await;
    for (flaws, words) in [
        (json!({ "omits": [missed] }), "do not add up"),
        (json!({ "omits": [missed], "pageSize": 1 }), "do not add up"),
        (json!({ "omits": [first, missed] }), "does not reach back"),
        (json!({ "prunedBefore": middle + 2 }), "does not reach back"),
        (
            json!({ "prunedBefore": end, "only": ["getSignaturesForAddress", "getSignatureStatuses"] }),
            "does not reach back",
        ),
        (json!({ "losesTransactions": true }), "cannot show"),
        (
            json!({ "stuckAt": start, "only": ["getSignaturesForAddress", "getSignatureStatuses"] }),
            "Minimum context slot",
        ),
        (json!({ "stuckAt": start - 500 }), "behind the chain"),
    ] {
        let ran = books.run(&["--json", "--rpc", &cluster.node(flaws).await]).await;
        assert_unchecked(&ran.json(3), words);
    }
}

#[tokio::test]
#[ignore = "needs Node.js"]
async fn many_sales_are_checked_by_their_sum_and_one_wrong_amount_is_still_found() {
    let (cluster, books) = (Cluster::start().await, Books::open().await);
    let wallet = cluster.wallet().await;
    for round in 0..2 {
        let mut short = String::new();
        for index in 0..35 {
            let is_short = round == 1 && index == 20;
            let id = sell(&books, &cluster, &wallet, if is_short { 999 } else { 1000 }).await;
            short = if is_short { id } else { short };
        }
        cluster.advance(HOURS).await;
        let node = cluster.node(json!({})).await;
        let report = books.report(&node, round * 3).await;
        let calls = cluster.calls(&node, "getTransaction").await;
        if round == 0 {
            assert!(report["matched"] == 35 && calls <= 3, "{calls}: {report:#}");
        } else {
            assert_eq!(entries(&report["differences"]), [("amount", &*short)]);
            assert!(
                report["matched"] == 69 && report["unchecked"] == json!([]) && calls < 30,
                "{calls}: {report:#}"
            );
        }
    }

    // The second round was paid hours after this period, so it is not listed, and each sale is looked up.
    let report = books.run(&["--json", "--rpc", &cluster.rpc(), "--until", "0s"]).await.json(3);
    assert!(report["matched"] == 69 && report["unchecked"] == json!([]), "{report:#}");
}

#[tokio::test]
#[ignore = "needs Node.js"]
async fn run_that_is_cut_off_goes_on_from_there() {
    let (cluster, books) = (Cluster::start().await, Books::open().await);
    let wallet = cluster.wallet().await;
    let mut paid = Vec::new();
    for amount in [1000, 1000, 1000, 900, 1000, 1000, 1000, 1000] {
        paid.push(sell(&books, &cluster, &wallet, amount).await);
    }
    cluster.advance(HOURS).await;
    let failing = cluster.node(json!({ "pageSize": 3, "failsBefore": paid[2] })).await;
    assert!(books.report(&failing, 3).await["unchecked"].to_string().contains("gave no answer"));

    sell(&books, &cluster, &wallet, 1000).await;
    cluster.advance(FINALITY).await;
    let node = cluster.node(json!({})).await;
    let resumed = books.report(&node, 3).await;
    let calls = cluster.calls(&node, "getTransaction").await;
    assert_eq!(
        (&resumed["matched"], entries(&resumed["differences"])),
        (&json!(8), vec![("amount", &*paid[3])])
    );
    assert_eq!(resumed, books.report(&node, 3).await);
    assert!(2 * calls < cluster.calls(&node, "getTransaction").await, "{calls}");
}

#[tokio::test]
#[ignore = "needs Node.js"]
async fn nodes_show_the_owners_that_a_transaction_paid() {
    let cluster = Cluster::start().await;
    let (wallet, other) = (cluster.wallet().await, cluster.wallet().await);
    let nodes = Nodes::connect([cluster.rpc()]).await.unwrap();
    let id = cluster.send(&wallet, TOKEN, &[(&wallet, SELLER, 5), (&wallet, &other, 7)]).await;
    for is_final in [false, true] {
        let Ok(Lookup::Succeeded(found)) = nodes.transaction(NETWORK, &id).await else { panic!("not found") };
        let mut paid: Vec<_> =
            found.transfers.iter().map(|it| (it.amount, &*it.recipient, it.sender.as_deref())).collect();
        paid.sort_unstable();
        assert_eq!(paid, [(U256::from(5), SELLER, Some(&*wallet)), (U256::from(7), &other, Some(&wallet))]);
        assert_eq!(found.is_final, is_final);
        cluster.advance(FINALITY).await;
    }
    assert_eq!(nodes.token(NETWORK, TOKEN_2022).await.unwrap().decimals, 6);
    assert_eq!(nodes.transaction(NETWORK, "no id").await.unwrap(), Lookup::Missing);
}
