//! Sales of the MPP methods that pass, which have no payer.

use e2e::chain::{Call, Chain, MULTICALL3, SELLER, abi};
use serde_json::json;
use x402_idempotency::ledger::Sale;

use super::{Books, age, assert_unchecked, entries, made_up_hash};
use crate::refunds::transfer;

async fn add(books: &Books, scheme: &str, hash: impl ToString, alter: impl FnOnce(&mut Sale)) {
    let passed = |sale: &mut Sale| {
        (sale.scheme, sale.payer, sale.unprotected) = (Some(scheme.into()), None, true);
        alter(sale);
    };
    books.add("", hash, passed).await;
}

#[tokio::test]
#[ignore = "needs anvil"]
async fn charge_on_a_chain_is_compared_with_its_transfer() {
    let (books, chain) = (Books::open().await, Chain::start().await);
    let payer = chain.wallet().await.address();
    let [seller, partner] = [SELLER, chain.wallet().await.address()].map(|it| it.to_string());
    let send = async |to: &str, units| chain.send(payer, transfer(to, units)).await.to_string();
    add(&books, "tempo/subscription", send(&seller, 1000).await, |_| ()).await;
    add(&books, "evm/charge", send(&partner, 300).await, |it| {
        (it.recipient, it.amount) = (Some(partner.clone()), Some("300".into()));
    })
    .await;
    // The partner's share happens to be one of its prices.
    send(&MULTICALL3.to_string(), 1000).await;
    let shares = [transfer(&partner, 300), transfer(&seller, 700)];
    let calls = shares.map(|call| abi::Call1 { target: call.to, data: call.data }).into();
    let split = chain.send(payer, Call::new(MULTICALL3, abi::aggregateCall { calls })).await;
    add(&books, "tempo/charge", split, |_| ()).await;
    add(&books, "tempo/session", "", |it| it.amount = None).await;
    add(&books, "stripe/charge", "pi_3MtwBwLkdIwHu7ix28a3tqPa", |it| {
        (it.network, it.asset) = (Some("stripe".into()), Some("usd".into()));
    })
    .await;
    chain.finalize().await;
    books.run(&["--rpc", chain.url()]).await.assert(0, "3 sales matched, no differences");

    add(&books, "tempo/charge", made_up_hash(), |it| it.network = Some("eip155:4217".into())).await;
    assert_unchecked(&books.report(chain.url(), 3).await, "no node serves eip155:4217");

    let (made_up, elsewhere) = (made_up_hash(), send(&MULTICALL3.to_string(), 1000).await);
    let (short, missed) = (send(&seller, 900).await, send(&seller, 1000).await);
    for hash in [&made_up, &elsewhere, &short] {
        add(&books, "tempo/charge", hash, |_| ()).await;
    }
    age(&chain).await;
    let report = books.report(chain.url(), 3).await;
    assert_eq!(
        entries(&report["differences"]),
        [
            ("ledger_only", &*made_up),
            ("ledger_only", &elsewhere),
            ("chain_only", &missed),
            ("amount", &short)
        ]
    );
    assert_eq!(report["matched"], json!(3));
}
