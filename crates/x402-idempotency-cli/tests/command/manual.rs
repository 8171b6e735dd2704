//! The jobs of docs/operations.md, typed into a shell as the page shows them.

use std::{path::Path, process::Command};

use e2e::{
    chain::{Chain, SELLER},
    manual::blocks,
    shop::Shop,
    wire,
};
use x402_idempotency::{Route, ledger::Filter, operator::Standing};
use x402_idempotency_testkit::Fault;

use crate::{
    on_chain::strand,
    refunds::transfer,
    support::{self, Ran, finish, isolated},
};

/// Runs `script` in a folder of its own, and answers yes to a question.
async fn run(shop: &Shop, script: &str, variables: &[(&str, &str)]) -> Ran {
    let programs = Path::new(env!("CARGO_BIN_EXE_x402-idempotency")).parent().unwrap();
    let (mut shell, folder) = (isolated(Command::new("bash")), tempfile::tempdir().unwrap());
    shell.args(["-euo", "pipefail", "-c", script]).current_dir(folder.path());
    shell.env("PATH", format!("{}:{}", programs.display(), std::env::var("PATH").unwrap()));
    shell.env("X402_IDEMPOTENCY_STORE", shop.market.store_url()).envs(variables.iter().copied());
    finish(shell.spawn().unwrap(), "y\n").await
}

#[tokio::test]
#[ignore = "needs anvil"]
async fn each_job_does_what_the_page_says() {
    let [status, find, ask_a_node, mark_settled, release, refund, refund_many, correct, export, erase] =
        blocks("docs/operations.md", "sh");
    let (shop, chain) = (support::keeping_books(Route::new()).await, Chain::start().await);
    let operator = shop.idempotency.operator();

    let (order, signed) = strand(&shop, &chain).await;
    let transaction = chain.settle(&signed).await.to_string();
    run(&shop, &ask_a_node, &[("KEY", &order.key), ("RPC_URL", chain.url())]).await.assert(0, &transaction);
    assert_eq!(shop.standing(&order).await, Some(Standing::Settled));

    let unpaid = shop.strand(Fault::LoseRequest).await;

    let order = shop.strand(Fault::LoseAnswer).await;
    let transaction = shop.mock.settlements().pop().unwrap().transaction().to_owned();
    chain.fund(SELLER).await;
    let refunded = chain.send(SELLER, transfer(shop.buyer.payer(), 1000)).await.to_string();
    let known = [
        ("KEY", order.key.as_str()),
        ("TRANSACTION", &transaction),
        ("PAYER", shop.buyer.payer()),
        ("IDENTIFIER", &order.identifier),
        ("REFUND", &refunded),
        ("RPC_URL", chain.url()),
    ];
    run(&shop, &mark_settled, &known).await.assert(0, &transaction);
    operator.sweep(&x402_idempotency::ByHand).await.unwrap();
    let found = run(&shop, &find, &known).await;
    assert_eq!((found.status, found.stdout.matches(&order.key).count()), (0, 3), "{found:?}");

    let this_month = export.replace("2026-11-01", "1d").replace("2026-12-01", "2999-01-01");
    run(&shop, &export, &[]).await.assert(0, "");
    run(&shop, &format!("{this_month} cat november.csv"), &[]).await.assert(0, &transaction);

    run(&shop, &status, &[]).await.assert(0, "x402-idempotency payout");
    run(&shop, &refund_many, &known).await.assert(0, ": 1. Recorded before: 0.");
    run(&shop, &correct, &known).await.assert(0, "no refund now");
    run(&shop, &refund, &known).await.assert(0, "Recorded");
    let sales = operator.sales(&Filter::default(), None).await.unwrap();
    assert_eq!(sales.iter().filter_map(|sale| sale.refund.as_ref()).collect::<Vec<_>>(), [&refunded]);
    wire::assert_problem(&shop.retry(&order).await, 410, "response_unavailable", "settled");

    run(&shop, &release, &[("KEY", &unpaid.key)]).await.assert(0, "Released");
    assert_eq!(shop.standing(&unpaid).await, None);

    run(&shop, &erase, &known).await.assert(0, "Deleted stored responses");
}
