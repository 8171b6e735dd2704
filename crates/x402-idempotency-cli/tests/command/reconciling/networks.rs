use e2e::chain::{Call, Chain, FACILITATOR, Rail, SELLER, TOKEN, Terms, abi};
use serde_json::{Value, json};
use x402_idempotency_reconcile::{Lookup, NodeError, Nodes, U256};

use super::{Books, age, assert_unchecked, entries, made_up_hash, pay};

#[tokio::test]
#[ignore = "needs anvil"]
async fn each_network_asset_and_recipient_is_compared_by_itself() {
    let (books, base, other) = (Books::open().await, Chain::start().await, Chain::start_with_id(137).await);
    let wallet = base.wallet().await;
    other.fund(wallet.address()).await;
    books.sell(&base, &wallet).await;
    let partner = base.wallet().await.address();
    let hash =
        base.settle(&wallet.sign(Terms { recipient: partner, ..Terms::new(Rail::Eip3009, 300) })).await;
    books.add(wallet.address(), hash, |it| it.recipient = Some(partner.to_string())).await;
    let (token, code) = (wallet.address(), base.rpc::<Value>("eth_getCode", json!([TOKEN, "latest"])).await);
    base.order("anvil_setCode", json!([token, code])).await;
    let hash =
        base.send(FACILITATOR, Call::new(token, abi::mintCall { to: SELLER, value: U256::from(1000) })).await;
    books.add("", hash, |it| it.asset = Some(token.to_string())).await;
    let hash = pay(&other, &wallet.on_chain(137), Rail::Eip3009, 1000).await;
    books.add(wallet.address(), &hash, |it| it.network = Some("eip155:137".into())).await;
    age(&base).await;
    age(&other).await;

    let report = books.report(base.url(), 3).await;
    assert_unchecked(&report, "no node serves eip155:137");
    assert_eq!((&report["matched"], &report["unchecked"][0]["count"]), (&json!(3), &json!(1)));
    let ran = books.run(&["--rpc", other.url(), "--rpc", &format!(" {} ", base.url())]).await;
    ran.assert(0, "4 sales matched, no differences");
    assert_eq!(
        (ran.stdout.matches(" all ").count(), ran.stdout.contains("0.001000 tokens")),
        (3, true),
        "{ran:?}"
    );

    // A transaction of one network proves nothing on another.
    books.add(wallet.address(), &hash, |_| ()).await;
    let report = books.run(&["--json", "--rpc", other.url(), "--rpc", base.url()]).await.json(3);
    assert_eq!(entries(&report["differences"]), [("ledger_only", &*hash)]);
}

#[tokio::test]
#[ignore = "needs anvil"]
async fn nodes_tell_a_transfer_from_a_failure_and_from_no_answer() {
    let chain = Chain::start().await;
    let (wallet, nodes, network) =
        (chain.wallet().await, Nodes::connect([chain.url()]).await.unwrap(), "eip155:84532");
    let hash = pay(&chain, &wallet, Rail::Eip3009, 5).await;
    for is_final in [false, true] {
        let Ok(Lookup::Succeeded(found)) = nodes.transaction(network, &hash).await else {
            panic!("not found")
        };
        assert_eq!(
            (found.is_final, found.transfers.len(), found.transfers[0].amount),
            (is_final, 1, U256::from(5))
        );
        assert_eq!(found.transfers[0].sender, Some(wallet.address().to_string().to_lowercase()));
        chain.finalize().await;
    }
    let reverted =
        chain.submit(FACILITATOR, Call::new(TOKEN, abi::transferCall { to: SELLER, value: U256::MAX })).await;
    assert!(!chain.succeeded(reverted).await);
    assert_eq!(
        nodes.transaction(network, &reverted.to_string()).await.unwrap(),
        Lookup::Failed { is_final: false }
    );
    assert_eq!(nodes.transaction(network, &made_up_hash()).await.unwrap(), Lookup::Missing);
    assert_eq!(nodes.token(network, &TOKEN.to_string()).await.unwrap().decimals, 6);
    assert!(matches!(nodes.transaction("eip155:1", &hash).await, Err(NodeError::NoNode { .. })));
    drop(chain);
    assert!(matches!(nodes.transaction(network, &hash).await, Err(NodeError::NoAnswer(_))));
}
