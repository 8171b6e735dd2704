//! `test-buyer --rpc`, the official Express seller and the official facilitator. Transfers are counted
//! on the chain.

use std::{process::Command, time::UNIX_EPOCH};

use e2e::{
    chain::{Fault, Rail, Terms, Wallet},
    market::{Evm, Market},
    process::Process,
};
use x402_idempotency_reqwest::Purchase;

use crate::support::{
    Ended, NAME, express_seller, journal_file, reopen,
    tap::{Mishap, Tap},
    test_buyer,
};

/// One purchase, with its own wallet, journal and seller.
struct Checkout {
    market: Market<Evm>,
    wallet: Wallet,
    tap: Tap,
    journal: (tempfile::TempDir, String),
    _seller: Process,
}

impl Checkout {
    async fn open() -> Self {
        let market = Market::evm().await;
        let mut seller = Process::spawn(&mut express_seller(market.facilitator.url()));
        let tap = Tap::before(&seller.line_after("listening ").await).await;
        Self { wallet: market.chain.wallet().await, market, tap, journal: journal_file(), _seller: seller }
    }

    fn buyer(&self) -> Command {
        let mut command = test_buyer(&format!("{}/paid", self.tap.url), &self.journal.1);
        command.args(["--rpc", self.market.chain.url()]).env("BUYER_KEY", self.wallet.key());
        command
    }

    /// Runs a buyer until the tap holds its payment or the answer, and kills it.
    async fn kill_buyer_at(&self, mishap: Mishap) -> Purchase {
        self.tap.then(mishap);
        let mut buyer = Process::spawn(&mut self.buyer());
        self.tap.holds_one().await;
        buyer.kill();
        self.purchase().await
    }

    async fn purchase(&self) -> Purchase {
        reopen(&self.journal.1).await.get(NAME).await.unwrap().unwrap()
    }

    async fn assert_paid_once(&self, authorizations: usize) {
        let transfers = self.market.chain.transfers(self.wallet.address()).await;
        assert_eq!((self.tap.authorizations(), transfers.len()), (authorizations, 1));
        assert_eq!(self.purchase().await.transaction(), Some(&*transfers[0].transaction));
    }
}

#[tokio::test]
#[ignore = "needs anvil and Node.js"]
async fn buyer_killed_after_the_seller_settled_learns_so_from_the_chain() {
    let checkout = Checkout::open().await;
    checkout.kill_buyer_at(Mishap::HoldAnswer).await;
    assert_eq!(Ended::run(&mut checkout.buyer()).await.word, "settled");
    checkout.assert_paid_once(1).await;
}

#[tokio::test]
#[ignore = "needs anvil and Node.js"]
async fn seller_that_loses_the_facilitators_answer_is_not_paid_again() {
    let checkout = Checkout::open().await;
    checkout.market.facilitator.inject(&[Fault::DropAnswer]).await;
    assert_eq!(Ended::run(&mut checkout.buyer()).await.word, "settled");
    checkout.assert_paid_once(1).await;
}

#[tokio::test]
#[ignore = "needs anvil and Node.js"]
async fn cancelled_authorization_is_replaced_once_that_is_final() {
    let checkout = Checkout::open().await;
    let authorization = checkout.kill_buyer_at(Mishap::HoldRequest).await.authorization().unwrap();
    let nonce = authorization.payload()["authorization"]["nonce"].as_str().unwrap().parse().unwrap();
    checkout
        .market
        .chain
        .cancel(&checkout.wallet.sign(Terms { nonce, ..Terms::new(Rail::Eip3009, 300) }))
        .await;
    checkout.market.chain.finalize().await;

    assert_eq!(Ended::run(&mut checkout.buyer()).await.word, "delivered");
    checkout.assert_paid_once(2).await;
}

#[tokio::test]
#[ignore = "needs anvil and Node.js"]
async fn authorization_that_expired_on_the_chain_is_not_settled() {
    let checkout = Checkout::open().await;
    let expiry =
        checkout.kill_buyer_at(Mishap::HoldRequest).await.authorization().unwrap().expires_at().unwrap();
    // So far on that the next authorization, signed by this machine's clock, has expired as well.
    checkout.market.chain.mine_at(expiry.duration_since(UNIX_EPOCH).unwrap().as_secs() + 3600).await;
    checkout.market.chain.finalize().await;

    assert_eq!(Ended::run(&mut checkout.buyer()).await.word, "not_settled");
    assert_eq!(
        (checkout.tap.authorizations(), checkout.market.chain.transfers(checkout.wallet.address()).await),
        (2, vec![])
    );
}
