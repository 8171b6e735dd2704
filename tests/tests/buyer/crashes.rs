//! Real `test-buyer` processes, killed with `SIGKILL`, stalled, or run side by side.

use std::os::unix::fs::PermissionsExt;

use e2e::{
    process::{Process, eventually},
    shop::Shop,
};
use futures_util::future::join_all;
use x402_idempotency_reqwest::Standing;
use x402_idempotency_testkit::Fault;

use crate::support::{Ended, NAME, Tapped, journal_file, reopen, tap::Mishap, test_buyer};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    Claimed,
    SignedNotSaved,
    Saved,
    SentAndLost,
    SentAndSettling,
    Settled,
}

async fn stalled(shop: &Shop<Tapped>, journal: &str, at: &str) -> Process {
    let mut process = Process::spawn(test_buyer(&shop.url("/paid"), journal).env("BUYER_STALL", at));
    process.line_after("stalled").await;
    process
}

async fn run_to(step: Step, shop: &Shop<Tapped>, journal: &str) -> Process {
    match step {
        Step::Claimed => return stalled(shop, journal, "claimed").await,
        Step::SignedNotSaved => return stalled(shop, journal, "signed").await,
        Step::Saved => return stalled(shop, journal, "saved").await,
        Step::SentAndLost => shop.tap.then(Mishap::HoldRequest),
        Step::SentAndSettling => shop.mock.fail_settle(Fault::StallRequest),
        Step::Settled => shop.tap.then(Mishap::HoldAnswer),
    }
    let process = Process::spawn(&mut test_buyer(&shop.url("/paid"), journal));
    match step {
        Step::SentAndSettling => shop.mock.stalled().await,
        _ => shop.tap.holds_one().await,
    }
    process
}

/// Kills a buyer at `step`, starts another, and returns how that one ended.
async fn kill_and_restart(step: Step, shop: Shop<Tapped>) -> String {
    let (_folder, journal) = journal_file();
    run_to(step, &shop, &journal).await.kill();
    let sent = shop.tap.paid().len();
    assert_eq!(sent, usize::from(matches!(step, Step::SentAndLost | Step::SentAndSettling | Step::Settled)));
    assert_eq!(shop.mock.settlements().len(), usize::from(step == Step::Settled));

    let reopened = reopen(&journal).await;
    let [Ok(open)] = &reopened.open_purchases().await.unwrap()[..] else { panic!("one purchase is open") };
    let unsaved = matches!(step, Step::Claimed | Step::SignedNotSaved);
    assert_eq!(open.standing(), if unsaved { Standing::Claimed } else { Standing::Unresolved });
    assert_eq!((open.name(), open.method(), open.url().as_str()), (NAME, "GET", &*shop.url("/paid")));

    let restarted = Process::spawn(&mut test_buyer(&shop.url("/paid"), &journal));
    eventually("the retry", async || (shop.tap.paid().len() > sent).then_some(())).await;
    shop.mock.resume();
    let ended = Ended::of(restarted).await;

    shop.assert_sent_and_settled(1, 1);
    if let Some(saved) = open.authorization() {
        assert_eq!(saved.payload(), shop.mock.settlements()[0].authorization().payload());
    }
    assert_eq!(ended.body.is_some_and(|body| !body.is_empty()), ended.word == "delivered");
    ended.word
}

macro_rules! killed {
    ($($name:ident: $step:ident, $at_express:pat,)*) => {$(
        mod $name {
            use super::*;

            #[tokio::test]
            async fn pays_our_seller_once_and_gets_the_response() {
                assert_eq!(kill_and_restart(Step::$step, Tapped::ours().await).await, "delivered");
            }

            #[tokio::test]
            #[ignore = "needs Node.js"]
            async fn pays_the_express_seller_once() {
                let word = kill_and_restart(Step::$step, Tapped::express().await).await;
                assert!(matches!(&*word, $at_express), "{word}");
            }
        }
    )*};
}

killed! {
    buyer_killed_after_the_claim: Claimed, "delivered",
    buyer_killed_after_signing: SignedNotSaved, "delivered",
    buyer_killed_after_saving: Saved, "delivered",
    buyer_killed_after_sending_in_vain: SentAndLost, "delivered",
    // The two presentations race, and only the one that settles gets the response.
    buyer_killed_while_the_seller_settles: SentAndSettling, "delivered" | "unresolved",
    buyer_killed_after_the_seller_settled: Settled, "unresolved",
}

/// Four processes, which are all under way before any has a receipt.
async fn four_at_once(shop: &Shop<Tapped>, journal: &str) -> Vec<Ended> {
    let start = || {
        Process::spawn(
            test_buyer(&shop.url("/paid"), journal).env("RUST_LOG", "x402_idempotency_reqwest=debug"),
        )
    };
    shop.mock.fail_verify(Fault::StallRequest);
    let buyers = [start(), start(), start(), start()];
    let waiting = || buyers.iter().filter(|buyer| buyer.stderr().contains("another call")).count();
    eventually("three to wait", async || (waiting() >= 3).then_some(())).await;
    shop.mock.stalled().await;
    shop.mock.resume();
    let ended = join_all(buyers.map(Ended::of)).await;
    shop.assert_sent_and_settled(1, 1);
    ended
}

pub async fn assert_four_get_one_response(journal: &str) {
    let ended = four_at_once(&Tapped::ours().await, journal).await;
    assert!(ended.iter().all(|one| one.word == "delivered" && one.body == ended[0].body), "{ended:?}");
}

#[tokio::test]
async fn four_processes_pay_our_seller_once_and_all_get_the_response() {
    let (_folder, journal) = journal_file();
    assert_four_get_one_response(&journal).await;
}

#[tokio::test]
#[ignore = "needs Node.js"]
async fn four_processes_pay_the_express_seller_once() {
    let (_folder, journal) = journal_file();
    let ended = four_at_once(&Tapped::express().await, &journal).await;
    let mut words: Vec<_> = ended.iter().map(|one| &one.word).collect();
    words.sort();
    assert_eq!(words, ["delivered", "settled", "settled", "settled"]);
}

#[tokio::test]
async fn owner_that_wakes_after_its_successor_paid_sends_no_payment_of_its_own() {
    for at in ["claimed", "signed", "saved"] {
        let (shop, (_folder, journal)) = (Tapped::ours().await, journal_file());
        let stale = stalled(&shop, &journal, at).await;
        let successor = Ended::run(&mut test_buyer(&shop.url("/paid"), &journal)).await;
        stale.signal("USR1");
        let stale = Ended::of(stale).await;
        assert_eq!((&*successor.word, &*stale.word), ("delivered", "delivered"), "{at}");
        assert_eq!(successor.body, stale.body);
        shop.assert_sent_and_settled(1, 1);
    }
}

#[tokio::test]
async fn journal_files_are_readable_by_their_owner_alone() {
    let (shop, (folder, journal)) = (Tapped::ours().await, journal_file());
    let _buyer = stalled(&shop, &journal, "saved").await;
    let files = std::fs::read_dir(folder.path()).unwrap().map(|file| file.unwrap().metadata().unwrap());
    // The database, its write-ahead log and that log's index.
    assert_eq!(files.map(|file| file.permissions().mode() & 0o777).collect::<Vec<_>>(), [0o600; 3]);
}
