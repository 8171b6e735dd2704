//! `test-buyer --rpc`, the official Express seller and the official facilitator. Transfers are counted
//! on the chain.

use std::{process::Command, time::UNIX_EPOCH};

use e2e::{
    chain::{Chain, Fault, OfficialFacilitator, Rail, Terms, Wallet},
    process::Process,
};
use x402_idempotency_reqwest::Purchase;

use crate::support::{
    Ended, NAME, express_seller, journal_file, reopen,
    tap::{Mishap, Tap},
    test_buyer,
};

struct Market {
    chain: Chain,
    facilitator: OfficialFacilitator,
    wallet: Wallet,
    tap: Tap,
    journal: (tempfile::TempDir, String),
    _seller: Process,
}

impl Market {
    async fn open() -> Self {
        let chain = Chain::start().await;
        let facilitator = OfficialFacilitator::start(&chain).await;
        let mut seller = Process::spawn(&mut express_seller(facilitator.url()));
        let tap = Tap::before(&seller.line_after("listening ").await).await;
        Self {
            wallet: chain.wallet().await,
            chain,
            facilitator,
            tap,
            journal: journal_file(),
            _seller: seller,
        }
    }

    fn buyer(&self) -> Command {
        let mut command = test_buyer(&format!("{}/paid", self.tap.url), &self.journal.1);
        command.args(["--rpc", self.chain.url()]).env("BUYER_KEY", self.wallet.key());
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
        let transfers = self.chain.transfers(self.wallet.address()).await;
        assert_eq!((self.tap.authorizations(), transfers.len()), (authorizations, 1));
        assert_eq!(self.purchase().await.transaction(), Some(&*transfers[0].transaction));
    }
}

#[tokio::test]
#[ignore = "needs anvil and Node.js"]
async fn buyer_killed_after_the_seller_settled_learns_so_from_the_chain() {
    let market = Market::open().await;
    market.kill_buyer_at(Mishap::HoldAnswer).await;
    assert_eq!(Ended::run(&mut market.buyer()).await.word, "settled");
    market.assert_paid_once(1).await;
}

#[tokio::test]
#[ignore = "needs anvil and Node.js"]
async fn seller_that_loses_the_facilitators_answer_is_not_paid_again() {
    let market = Market::open().await;
    market.facilitator.inject(&[Fault::DropAnswer]).await;
    assert_eq!(Ended::run(&mut market.buyer()).await.word, "settled");
    market.assert_paid_once(1).await;
}

#[tokio::test]
#[ignore = "needs anvil and Node.js"]
async fn cancelled_authorization_is_replaced_once_that_is_final() {
    let market = Market::open().await;
    let authorization = market.kill_buyer_at(Mishap::HoldRequest).await.authorization().unwrap();
    let nonce = authorization.payload()["authorization"]["nonce"].as_str().unwrap().parse().unwrap();
    market.chain.cancel(&market.wallet.sign(Terms { nonce, ..Terms::new(Rail::Eip3009, 300) })).await;
    market.chain.finalize().await;

    assert_eq!(Ended::run(&mut market.buyer()).await.word, "delivered");
    market.assert_paid_once(2).await;
}

#[tokio::test]
#[ignore = "needs anvil and Node.js"]
async fn authorization_that_expired_on_the_chain_is_not_settled() {
    let market = Market::open().await;
    let expiry =
        market.kill_buyer_at(Mishap::HoldRequest).await.authorization().unwrap().expires_at().unwrap();
    // So far on that the next authorization, signed by this machine's clock, has expired as well.
    market.chain.mine_at(expiry.duration_since(UNIX_EPOCH).unwrap().as_secs() + 3600).await;
    market.chain.finalize().await;

    assert_eq!(Ended::run(&mut market.buyer()).await.word, "not_settled");
    assert_eq!(
        (market.tap.authorizations(), market.chain.transfers(market.wallet.address()).await),
        (2, vec![])
    );
}
