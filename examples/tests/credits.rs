//! The credits example, as two real processes on one folder.

use std::{path::Path, process::Command};

use axum::body::Bytes;
use e2e::{
    process::{Process, eventually},
    seller::PAYER,
    wire,
};
use http::Request;
use sqlx::SqlitePool;
use x402_idempotency::Idempotency;
use x402_idempotency_testkit::{Fault, MockFacilitator, TestBuyer};

async fn start(folder: &Path, facilitator: &str) -> (Process, TestBuyer) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_credits"));
    command.current_dir(folder).env("LISTEN", "127.0.0.1:0").env("PAY_TO", PAYER);
    // This is no node, so the test finds lost payments in its place.
    let mut process = Process::spawn(command.env("FACILITATOR_URL", facilitator).env("RPC_URL", facilitator));
    let buyer = TestBuyer::over_http(&process.line_after("listening ").await).unwrap().with_payer(PAYER);
    (process, buyer)
}

async fn buy(buyer: &TestBuyer, identifier: &str) -> Option<u16> {
    let request = Request::post("/accounts/ada/credit").body(Bytes::new()).unwrap();
    buyer.buy(request, identifier).await.ok().map(|response| response.status().as_u16())
}

#[tokio::test(flavor = "multi_thread")]
async fn account_gets_what_was_paid_through_refusals_lost_answers_and_kills() {
    let (folder, mock) = (tempfile::tempdir().unwrap(), MockFacilitator::new());
    let (facilitator, store) =
        (mock.serve().await.unwrap(), format!("sqlite://{}/x402.db", folder.path().display()));
    let (mut doomed, first) = start(folder.path(), facilitator.url()).await;
    let (mut survivor, second) = start(folder.path(), facilitator.url()).await;
    let operator = Idempotency::new(e2e::stores::open(&store).await.unwrap()).operator();
    let books = SqlitePool::connect(&store).await.unwrap();
    let assert_balance = async |sales: i64| {
        eventually("each sale to be fulfilled", async || {
            operator.sweep(&mock).await.unwrap();
            let fulfilled =
                sqlx::query_scalar::<_, i64>("SELECT count(*) FROM x402_sales WHERE is_fulfilled");
            (fulfilled.fetch_one(&books).await.unwrap() == sales).then_some(())
        })
        .await;
        let balance = second.send(wire::get("/accounts/ada", &[]), None).await.unwrap().into_body();
        assert_eq!((balance, mock.settlements().len() as i64), ((100 * sales).to_string().into(), sales));
    };

    let refused = wire::identifier();
    for _ in 0..3 {
        mock.fail_settle(Fault::Refuse("insufficient_funds"));
        assert_eq!(buy(&first, &refused).await, Some(402));
    }
    assert_balance(0).await;
    assert_eq!(tokio::join!(buy(&first, &refused), buy(&second, &refused)), (Some(200), Some(200)));
    assert_balance(1).await;

    let (lost, killed) = (wire::identifier(), wire::identifier());
    mock.fail_settle(Fault::LoseAnswer);
    assert_eq!(buy(&second, &lost).await, Some(503));
    mock.fail_settle(Fault::StallAnswer);
    let killing = async {
        mock.stalled().await;
        doomed.kill();
    };
    assert_eq!(tokio::join!(buy(&first, &killed), killing).0, None);
    assert_balance(3).await;

    // As a kill leaves it between a hook's success and the note of that.
    sqlx::query("UPDATE x402_sales SET is_fulfilled = FALSE, due_at = 0").execute(&books).await.unwrap();
    assert_eq!((buy(&second, &lost).await, buy(&second, &killed).await), (Some(200), Some(200)));
    assert_balance(3).await;

    survivor.signal("TERM");
    assert!(survivor.wait().await.success());
}
