//! The Express and FastAPI examples, typed as each README.md shows them, on a chain.

use std::{fs, process::Command};

use e2e::{
    chain::{Fault, Rail, Terms},
    manual::{blocks, read, root},
    market::Market,
    process::{Process, eventually},
    wire::{assert_problem, get, json},
};
use x402_idempotency_testkit::TestBuyer;

use super::{Machine, PROGRAM, replaced, run, succeeds};

/// The line that installs, the line that starts, and the line that checks.
fn lines(example: &str) -> [String; 3] {
    let blocks: [_; 2] = blocks(&format!("examples/{example}/README.md"), "sh");
    blocks.concat().lines().map(String::from).collect::<Vec<_>>().try_into().unwrap()
}

async fn charges_a_stock_retry_once(example: &str, machine: &Machine) {
    let ([_, start, check], market) = (lines(example), Market::evm().await);
    let urls = [("FACILITATOR_URL", market.facilitator.url()), ("RPC_URL", market.chain.url())];
    let mut proxy = Process::spawn(machine.command(&replaced(&start, &[(":8402", ":0")])).envs(urls));
    let url = proxy.line_after("listening ").await;
    succeeds(machine.command(&replaced(&check, &[("http://127.0.0.1:8402", &url)])).envs(urls)).await;

    let (buyer, wallet) = (TestBuyer::over_http(&url).unwrap(), market.chain.wallet().await);
    let buy = async || {
        let mut payment = buyer.sign(&get("/weather", &[]), None).await.unwrap();
        payment["payload"] = wallet.sign(Terms::new(Rail::Eip3009, 300)).payment()["payload"].take();
        buyer.send(get("/weather", &[]), Some(&payment)).await.unwrap()
    };
    market.facilitator.inject(&[Fault::DropAnswer]).await;
    assert_problem(&buy().await, 503, "payment_unresolved", "unknown");
    let retry = eventually("the goods", async || Some(buy().await).filter(|it| it.status() != 503)).await;
    market.assert_paid_for(&wallet, &[&retry], example).await;
    assert!(json(&retry)["weather"] == "sunny" && json(&retry)["purchase"].is_string(), "{retry:?}");

    proxy.signal("TERM");
    assert!(proxy.wait().await.success(), "{}", proxy.stderr());
}

#[tokio::test]
#[ignore = "needs anvil, Node.js and Python"]
async fn the_express_example_charges_a_stock_retry_once() {
    charges_a_stock_retry_once("express", &Machine::ready()).await;
}

#[tokio::test]
#[ignore = "needs anvil, Node.js and Python"]
async fn the_fastapi_example_charges_a_stock_retry_once() {
    charges_a_stock_retry_once("fastapi", &Machine::ready()).await;
}

#[test]
fn the_fastapi_example_asks_for_the_versions_that_are_tested() {
    let tested = read("tests/python/requirements.txt");
    for line in read("examples/fastapi/requirements.txt").lines() {
        assert!(tested.lines().any(|it| it == line), "{line}");
    }
}

#[tokio::test]
#[ignore = "slow: installs from npm and PyPI"]
async fn each_example_installs_from_scratch() {
    for example in ["express", "fastapi"] {
        let machine = Machine::empty();
        machine.add("x402-idempotency", PROGRAM);
        let files = fs::read_dir(root().join("examples").join(example)).unwrap().map(Result::unwrap);
        for file in files.filter(|file| file.path().is_file()) {
            fs::copy(file.path(), machine.folder.path().join(file.file_name())).unwrap();
        }
        run(Command::new("sh").args(["-ec", &lines(example)[0]]).current_dir(&machine.folder));
        charges_a_stock_retry_once(example, &machine).await;
    }
}
