//! What a good node proves.

use e2e::solana::{Cluster, EXPIRY, FEE_PAYER, FINALITY, NETWORK, TOKEN, TOKEN_2022};
use serde_json::{Value, json};
use x402_idempotency::{Authorization, Resolution};
use x402_idempotency_solana::{Node, SolanaResolver};

use crate::support::{Pinned, assert_fails};

#[tokio::test]
#[ignore = "needs Node.js"]
async fn each_form_of_transaction_is_open_until_it_lands() {
    let cluster = Cluster::start().await;
    let (rpc, resolver) = (cluster.rpc(), SolanaResolver::from_url(&cluster.rpc()).unwrap());
    for mint in [TOKEN, TOKEN_2022] {
        for form in ["official", "legacy", "lookup", "hidden", "durable"] {
            let pinned = Pinned::of(&cluster, cluster.wallet().await, mint, form).await;
            assert_eq!(pinned.authorization.payer(), (form != "hidden").then_some(&*pinned.wallet));
            // Another payment of the same amount, by the same wallet.
            cluster.submit(&cluster.build(&pinned.wallet, mint, form).await).await;
            assert_eq!(pinned.put_to(&resolver).await, Ok(Resolution::Open), "{form}");

            let (id, fetched) =
                (cluster.submit(&pinned.payment).await, cluster.calls(&rpc, "getTransaction").await);
            assert_eq!(pinned.put_to(&resolver).await, Ok(Resolution::settled(id)), "{form}");
            let needs_balances = matches!(form, "lookup" | "hidden");
            assert_eq!(cluster.calls(&rpc, "getTransaction").await - fetched, usize::from(needs_balances));
        }
    }
}

#[tokio::test]
#[ignore = "needs Node.js"]
async fn transfer_on_other_terms_is_neither_settled_nor_released() {
    let cluster = Cluster::start().await;
    for form in ["official", "hidden"] {
        let mut pinned = Pinned::new(&cluster, form).await;
        cluster.submit(&pinned.payment).await;
        cluster.advance(EXPIRY).await;
        for (term, other) in [("amount", "1001"), ("asset", TOKEN_2022), ("payTo", FEE_PAYER)] {
            let mut required = pinned.payment["accepted"].clone();
            required[term] = other.into();
            pinned.authorization = Authorization::new(pinned.payment.clone(), required).unwrap();
            assert_fails(pinned.ask(&cluster.rpc()).await, "does not show the asset");
        }
    }
}

#[tokio::test]
#[ignore = "needs Node.js"]
async fn v1_payment_is_read_from_its_message() {
    let cluster = Cluster::start().await;
    let mut pinned = Pinned::new(&cluster, "official").await;
    let payload = &pinned.payment["payload"];
    let v1 = json!({ "x402Version": 1, "scheme": "exact", "network": "solana-devnet", "payload": payload });
    pinned.authorization = Authorization::new(v1, Value::Null).unwrap();
    let read = &pinned.authorization;
    assert_eq!((read.network(), read.asset(), read.amount()), (NETWORK, Some(TOKEN), Some("1000")));
    let id = cluster.submit(&pinned.payment).await;
    assert_eq!(pinned.ask(&cluster.rpc()).await, Ok(Resolution::settled(id)));
}

#[tokio::test]
#[ignore = "needs Node.js"]
async fn facilitators_id_counts_only_if_it_signs_the_message() {
    let cluster = Cluster::start().await;
    let (mut pinned, other) =
        (Pinned::new(&cluster, "official").await, Pinned::new(&cluster, "official").await);
    pinned.authorization = pinned.authorization.with_transaction(cluster.submit(&other.payment).await);
    assert_eq!(pinned.ask(&cluster.rpc()).await, Ok(Resolution::Open));

    let id = cluster.submit(&pinned.payment).await;
    pinned.authorization = pinned.authorization.with_transaction(&id);
    let node = cluster.node(json!({})).await;
    assert_eq!(pinned.ask(&node).await, Ok(Resolution::settled(id)));
    assert_eq!(cluster.calls(&node, "getSignaturesForAddress").await, 0);
}

#[tokio::test]
#[ignore = "needs Node.js"]
async fn failure_counts_once_it_is_final_and_so_does_success_where_the_seller_says_so() {
    let cluster = Cluster::start().await;
    let strict = SolanaResolver::new([Node::from_url(&cluster.rpc()).unwrap().finalized()]);
    let (paid, failed) = (Pinned::new(&cluster, "official").await, Pinned::new(&cluster, "official").await);
    cluster.call::<Value>("empty", json!(failed.wallet)).await;
    let id = cluster.submit(&paid.payment).await;
    cluster.submit(&failed.payment).await;
    assert_eq!(paid.put_to(&strict).await, Ok(Resolution::Open));
    assert_eq!(failed.ask(&cluster.rpc()).await, Ok(Resolution::Open));

    cluster.advance(FINALITY).await;
    assert_eq!(paid.put_to(&strict).await, Ok(Resolution::settled(id)));
    assert_eq!(failed.ask(&cluster.rpc()).await, Ok(Resolution::Never));
    assert_eq!(cluster.transfers(&failed.wallet).await, []);
}

#[tokio::test]
#[ignore = "needs Node.js"]
async fn blockhash_expires_by_blocks_at_a_final_slot() {
    let cluster = Cluster::start().await;
    let (late, lost) = (Pinned::new(&cluster, "legacy").await, Pinned::new(&cluster, "legacy").await);
    // With skipped slots, these are 146 blocks.
    cluster.advance(170).await;
    assert_eq!(late.ask(&cluster.rpc()).await, Ok(Resolution::Open));
    let id = cluster.submit(&late.payment).await;
    cluster.advance(20).await;
    assert_eq!(lost.ask(&cluster.rpc()).await, Ok(Resolution::Open));

    cluster.advance(50_000).await;
    let node = cluster.node(json!({})).await;
    assert_eq!(late.ask(&node).await, Ok(Resolution::settled(id)));
    assert_eq!(lost.ask(&node).await, Ok(Resolution::Never));
    assert!(cluster.calls(&node, "getBlock").await < 40);
}

#[tokio::test]
#[ignore = "needs Node.js"]
async fn new_wallet_is_proven_unpaid_from_the_fee_payers_history() {
    let cluster = Cluster::start().await;
    let wallet = cluster.call("wallet", json!({ "hasHistory": false })).await;
    let pinned = Pinned::of(&cluster, wallet, TOKEN, "official").await;
    cluster.advance(EXPIRY).await;
    assert_eq!(pinned.ask(&cluster.rpc()).await, Ok(Resolution::Never));
}

#[tokio::test]
#[ignore = "needs Node.js"]
async fn durable_nonce_never_expires() {
    let cluster = Cluster::start().await;
    let pinned = Pinned::new(&cluster, "durable").await;
    cluster.advance(10_000).await;
    assert_eq!(pinned.ask(&cluster.rpc()).await, Ok(Resolution::Open));
    let id = cluster.submit(&pinned.payment).await;
    assert_eq!(pinned.ask(&cluster.rpc()).await, Ok(Resolution::settled(id)));
}

#[tokio::test]
#[ignore = "needs Node.js"]
async fn blockhash_of_no_known_block_proves_nothing_and_is_not_searched_for_at_each_sweep() {
    let cluster = Cluster::start().await;
    let pinned = Pinned::new(&cluster, "forked").await;
    cluster.advance(EXPIRY).await;
    let (resolver, mut blocks_read) = (SolanaResolver::from_url(&cluster.rpc()).unwrap(), Vec::new());
    for _sweep in 0..2 {
        assert_fails(pinned.put_to(&resolver).await, "has no block");
        blocks_read.push(cluster.calls(&cluster.rpc(), "getBlock").await);
    }
    assert_eq!(blocks_read[0], blocks_read[1]);
}

#[tokio::test]
#[ignore = "needs Node.js"]
async fn busy_wallet_is_paged_over_several_calls_and_no_page_is_read_twice_in_a_search() {
    let cluster = Cluster::start().await;
    let paid = Pinned::new(&cluster, "official").await;
    let lost = Pinned::of(&cluster, paid.wallet.clone(), TOKEN, "official").await;
    let id = cluster.submit(&paid.payment).await;
    cluster.call::<Value>("busy", json!({ "wallet": paid.wallet, "count": 1000 })).await;
    cluster.advance(EXPIRY).await;

    for (pinned, expected, searches) in [(paid, Resolution::settled(id), 1), (lost, Resolution::Never, 2)] {
        let node = cluster.node(json!({ "pageSize": 20 })).await;
        let resolver = SolanaResolver::from_url(&node).unwrap();
        let first = x402_idempotency::Resolver::resolve(&resolver, &pinned.authorization).await.unwrap();
        assert!(first == Resolution::Open && resolver.is_searching(&pinned.authorization));
        assert_eq!(pinned.put_to(&resolver).await, Ok(expected));
        assert_eq!(cluster.calls(&node, "getSignaturesForAddress").await, 51 * searches);
    }
}
