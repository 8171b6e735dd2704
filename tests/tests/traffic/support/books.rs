//! A seller with a ledger. Its tests run on paused time.

use std::time::Duration;

use e2e::paywall::Layering;
use x402_idempotency::{
    Idempotency, IdempotencyBuilder,
    ledger::Sale,
    operator::{Operator, Sweep},
};
use x402_idempotency_testkit::{MemoryLedger, MockFacilitator, price_tag};

use super::{Shop, steered, store::Spy};

/// One store, one ledger, one facilitator and one payer.
#[derive(Default)]
pub struct Firm {
    pub store: Spy,
    pub ledger: MemoryLedger,
    pub mock: MockFacilitator,
}

impl Firm {
    pub fn settings(&self) -> IdempotencyBuilder {
        Idempotency::builder(self.store.clone()).ledger(self.ledger.clone())
    }

    pub fn shop(&self, layering: Layering) -> Shop {
        self.shop_with(self.settings(), layering)
    }

    pub fn shop_with(&self, settings: IdempotencyBuilder, layering: Layering) -> Shop {
        let mut shop =
            Shop::wired(price_tag(1000), settings.build(), steered(), layering, self.mock.clone(), |mock| {
                mock
            });
        shop.buyer = shop.buyer.with_payer(e2e::seller::PAYER);
        shop
    }

    pub fn operator(&self) -> Operator {
        self.settings().build().operator()
    }

    pub async fn sweep(&self) -> Sweep {
        self.operator().sweep(&self.mock).await.unwrap()
    }

    /// The sales, once the work in the background is done. They must be the settlements, one for one.
    pub async fn sales(&self) -> Vec<Sale> {
        quiet().await;
        let sales = self.ledger.all();
        let mut sold: Vec<_> = sales.iter().map(|sale| sale.transaction.clone().unwrap()).collect();
        let mut paid: Vec<_> = self.mock.settlements().iter().map(|it| it.transaction().to_owned()).collect();
        sold.sort();
        paid.sort();
        assert_eq!(sold, paid);
        sales
    }

    pub async fn only_sale(&self) -> Sale {
        let [sale] = self.sales().await.try_into().unwrap();
        sale
    }
}

/// Paused time moves only once every task is idle.
pub async fn quiet() {
    tokio::time::sleep(Duration::from_millis(1)).await;
}
