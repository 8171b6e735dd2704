use std::time::SystemTime;

use e2e::{
    chain::{Call, Chain, FACILITATOR, MULTICALL3, OfficialFacilitator, Rail, SELLER, TOKEN, Terms, abi},
    market::Market,
    paywall::Layering,
    process::eventually,
    shop::Options,
    wire,
};
use serde_json::json;
use x402_idempotency::{Idempotency, Route};
use x402_idempotency_reconcile::U256;
use x402_idempotency_testkit::Fault;

use super::{Books, age, ago, entries, in_hours, made_up_hash, pay};
use crate::{
    on_chain::strand,
    support::{self, RunCommand},
};

#[tokio::test]
#[ignore = "needs anvil"]
async fn real_sale_is_too_new_and_then_matches_and_one_that_went_round_the_books_is_found() {
    let (chain, market) = (Chain::start().await, Market::served().await);
    let (facilitator, store) = (OfficialFacilitator::start(&chain).await, support::sql_store(&market).await);
    let idempotency = Some(Idempotency::builder(store.clone()).ledger(store.ledger().await.unwrap()).build());
    let options = Options { idempotency, facilitator: Some(facilitator.url().into()), ..Options::default() };
    let books = Books::of(market.shop_from(Layering::Guarded(Route::new()), options)).await;
    let (wallet, mut payment) = (chain.wallet().await, books.shop.sign(Some(&wire::identifier())).await);
    let missed = pay(&chain, &wallet, Rail::Eip3009, 777).await;
    payment["payload"] = wallet.sign(Terms::new(Rail::Eip3009, 300)).payment()["payload"].take();
    wire::assert_served(&books.shop.pay(&payment, &[]).await, "MISS");
    let is_booked =
        async || Some(books.sales().await).filter(|it| it.iter().any(|it| it.delivered == Some(true)));
    let sales = eventually("the sale", is_booked).await;

    let report = books.report(chain.url(), 0).await;
    assert_eq!((&report["matched"], &report["too_new"]), (&json!(0), &json!(1)), "{report:#}");
    assert_eq!(report["clear"], false);
    books.run(&["--rpc", chain.url()]).await.assert(0, "0 sales matched, since nothing could be compared.");

    let made_up = made_up_hash();
    books.add(wallet.address(), &made_up, |sale| sale.time = SystemTime::now()).await;
    chain.mine_at(in_hours(0) + 1).await;
    chain.finalize().await;
    let report = books.report(chain.url(), 3).await;
    assert_eq!(entries(&report["differences"]), [("ledger_only", &*made_up), ("chain_only", &missed)]);
    assert_eq!((&report["matched"], &report["unchecked"]), (&json!(1), &json!([])), "{report:#}");
    assert_eq!(books.sales().await[..1], sales);
}

#[tokio::test]
#[ignore = "needs anvil"]
async fn each_transfer_and_each_sale_is_called_what_it_is() {
    let (books, chain) = (Books::open().await, Chain::start().await);
    let (wallet, other) = (chain.wallet().await, chain.wallet().await);
    let payer = wallet.address();
    let plain = async |value: u64| {
        let call = abi::transferCall { to: SELLER, value: U256::from(value) };
        chain.send(payer, Call::new(TOKEN, call)).await.to_string()
    };
    let sold = books.sell(&chain, &wallet).await;
    let metered = pay(&chain, &wallet, Rail::Upto, 450).await;
    books.add(payer, metered, |it| (it.scheme, it.amount) = (Some("upto".into()), None)).await;
    let bare = pay(&chain, &wallet, Rail::Permit2, 1000).await;
    books.add(payer, bare.to_uppercase(), |it| (it.asset, it.recipient) = (None, None)).await;
    pay(&chain, &other, Rail::Eip3009, 1000).await;
    books.add(other.address(), "", |it| it.transaction = None).await;
    books.add(payer, "", |it| (it.transaction, it.amount) = (None, Some("0".into()))).await;
    chain.fund(SELLER).await;
    let refund = abi::transferCall { to: payer, value: U256::from(1000) };
    chain.send(SELLER, Call::new(TOKEN, refund)).await;

    let short = pay(&chain, &wallet, Rail::Eip3009, 900).await;
    books.add(payer, &short, |_| ()).await;
    let reverted =
        chain.submit(payer, Call::new(TOKEN, abi::transferCall { to: SELLER, value: U256::MAX })).await;
    books.add(payer, reverted, |it| it.time = ago(40)).await;
    books.add(payer, &sold, |it| it.time = ago(30)).await;
    books.add(other.address(), "", |it| (it.transaction, it.time) = (None, ago(0))).await;
    let missed = [pay(&chain, &wallet, Rail::Permit2, 1234).await, plain(1000).await];
    let (top_up, zero, speck) = (plain(5_000_000).await, plain(0).await, plain(3).await);
    age(&chain).await;

    let report = books.report(chain.url(), 3).await;
    let (mut found, reverted) = (entries(&report["differences"]), reverted.to_string());
    let mut expected = vec![("ledger_only", &*reverted), ("ledger_only", &sold), ("ledger_only", "")];
    expected.extend([("chain_only", &*missed[0]), ("chain_only", &missed[1]), ("amount", &short)]);
    found.sort_unstable();
    expected.sort_unstable();
    assert_eq!(found, expected);
    let apart = entries(&report["apart"]);
    for entry in [("top_up", &*top_up), ("dust", &zero), ("dust", &speck)] {
        assert!(apart.len() == 4 && apart.contains(&entry), "{entry:?}: {apart:?}");
    }
    assert_eq!((&report["matched"], &report["unchecked"]), (&json!(5), &json!([])), "{report:#}");
    let all = report["totals"].as_array().unwrap().last().unwrap();
    let balance = 1_000_000_000 + 1000 + 450 + 1000 + 1000 + 900 + 1234 + 1000 + 5_000_000 + 3;
    assert_eq!(
        [&all["kind"], &all["ledger_amount"], &all["chain_amount"]],
        ["all", "7000", &balance.to_string()]
    );
}

#[tokio::test]
#[ignore = "needs anvil"]
async fn payments_of_one_transaction_are_told_apart_and_an_unresolved_one_is_named() {
    let (books, chain) = (Books::open().await, Chain::start().await);
    let (order, unresolved) = strand(&books.shop, &chain).await;
    let (wallet, stranger) = (chain.wallet().await, chain.wallet().await);
    let [first, second, missed] =
        [&wallet, &wallet, &stranger].map(|it| it.sign(Terms::new(Rail::Eip3009, 300)));
    let calls = [&missed, &unresolved, &first, &second].map(|signed| signed.settlement());
    let calls = calls.map(|call| abi::Call1 { target: call.to, data: call.data }).into();
    let batch =
        chain.send(FACILITATOR, Call::new(MULTICALL3, abi::aggregateCall { calls })).await.to_string();
    for _ in 0..2 {
        books.add(wallet.address(), &batch, |_| ()).await;
    }
    // The same payer and amount as the unresolved purchase, under another nonce.
    let twin = unresolved.wallet().sign(Terms::new(Rail::Eip3009, 300));
    let twin = chain.settle(&twin).await.to_string();
    age(&chain).await;

    let report = books.report(chain.url(), 3).await;
    let differences = report["differences"].as_array().unwrap();
    let of_batch = differences.iter().find(|it| it["transaction"] == *batch).unwrap();
    assert_eq!(of_batch["payer"], stranger.address().to_string().to_lowercase());
    assert!(differences.len() == 2 && entries(&report["differences"]).contains(&("chain_only", &twin)));
    assert_eq!(entries(&report["unresolved"]), [("unresolved", &*batch)]);
    assert_eq!((&report["matched"], &report["unresolved"][0]["key"]), (&json!(2), &json!(order.key)));
}

#[tokio::test]
#[ignore = "needs anvil"]
async fn unresolved_permit_explains_one_transfer_of_its_payer_and_amount() {
    let (books, chain) = (Books::open().await, Chain::start().await);
    let wallet = chain.wallet().await;
    let signed = wallet.sign(Terms::new(Rail::Permit2, 300));
    books
        .shop
        .strand_altered(Fault::LoseRequest, |it| it["payload"] = signed.payment()["payload"].take())
        .await;
    let other_amount = pay(&chain, &wallet, Rail::Permit2, 999).await;
    let paid = chain.settle(&signed).await.to_string();
    chain.mine_at(in_hours(0) + 30).await;
    let again = pay(&chain, &wallet, Rail::Permit2, 1000).await;
    age(&chain).await;

    let report = books.report(chain.url(), 3).await;
    assert_eq!(entries(&report["unresolved"]), [("unresolved", &*paid)]);
    assert_eq!(entries(&report["differences"]), [("chain_only", &*other_amount), ("chain_only", &again)]);
}

#[tokio::test]
#[ignore = "needs anvil"]
async fn passed_schemes_are_listed_apart() {
    let (books, chain) = (Books::open().await, Chain::start().await);
    let wallet = chain.wallet().await;
    let deposit = chain
        .send(
            wallet.address(),
            Call::new(TOKEN, abi::transferCall { to: MULTICALL3, value: U256::from(9000) }),
        )
        .await;
    for hash in [None, Some(deposit.to_string())] {
        let scheme = Some("batch-settlement".into());
        books
            .add(wallet.address(), "", |it| {
                (it.scheme, it.unprotected, it.transaction) = (scheme, true, hash)
            })
            .await;
    }
    books.add(wallet.address(), "3fa85f64-5717-4562-b3fc-2c963f66afa6", |_| ()).await;
    let payout = abi::transferCall { to: SELLER, value: U256::from(2000) };
    let payout = chain.send(wallet.address(), Call::new(TOKEN, payout)).await.to_string();
    age(&chain).await;

    let report = books.report(chain.url(), 0).await;
    assert_eq!(entries(&report["apart"]), [("passed", &*payout)]);
    let total = &report["totals"][0];
    assert_eq!([&total["kind"], &total["ledger_amount"], &total["chain_amount"]], ["passed", "3000", "2000"]);
}

#[tokio::test]
#[ignore = "needs anvil"]
async fn idle_chain_that_mined_its_blocks_at_once_shows_the_differences() {
    for mining in [json!([70]), json!([70, 12])] {
        let (books, chain) = (Books::open().await, Chain::start().await);
        let (wallet, made_up) = (chain.wallet().await, made_up_hash());
        books.sell(&chain, &wallet).await;
        chain.order("anvil_mine", mining.clone()).await;
        let report = books.report(chain.url(), 0).await;
        assert_eq!((&report["matched"], &report["clear"]), (&json!(1), &json!(true)));

        books.add(wallet.address(), &made_up, |_| ()).await;
        let missed = pay(&chain, &wallet, Rail::Eip3009, 1000).await;
        chain.order("anvil_mine", mining).await;
        let report = books.report(chain.url(), 3).await;
        assert_eq!(entries(&report["differences"]), [("ledger_only", &*made_up), ("chain_only", &missed)]);
    }
}

#[tokio::test]
#[ignore = "needs anvil"]
async fn payment_that_waits_for_the_ledger_is_named_and_explains_no_other() {
    let (books, chain) = (Books::open().await, Chain::start().await);
    let (order, signed) = strand(&books.shop, &chain).await;
    let twin = pay(&chain, signed.wallet(), Rail::Eip3009, 1000).await;
    let paid = chain.settle(&signed).await.to_string();
    books.shop.run(&["resolve", &order.key, "--rpc", chain.url()], "").await.assert(0, &paid);
    chain.finalize().await;

    let report = books.report(chain.url(), 3).await;
    assert_eq!(entries(&report["differences"]), [("chain_only", &*twin)]);
    assert_eq!(entries(&report["unbooked"]), [("unbooked", &*paid)]);
    assert_eq!(report["unbooked"][0]["key"], *order.key);
    books.shop.run(&["payout", "--until", "0s"], "").await.assert(3, "wait for the ledger");
}
