//! The hook is called after payment, until it succeeds.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex},
    time::Duration,
};

use e2e::{
    market::{Market, quiet},
    shop::get,
    wire::{assert_served, identifier},
};
use tokio::time::sleep;
use x402_idempotency::{IdempotencyBuilder, ledger::Sale};
use x402_idempotency_testkit::Fault;

const HOUR: Duration = Duration::from_secs(3600);

/// Goes wrong in each of the listed ways, and then succeeds.
#[derive(Clone, Default)]
struct Hook(Arc<Mutex<(Vec<Sale>, VecDeque<&'static str>)>>);

impl Hook {
    fn failing(ways: &[&'static str]) -> Self {
        Self(Arc::new(Mutex::new((Vec::new(), ways.iter().copied().collect()))))
    }

    fn on(&self, settings: IdempotencyBuilder) -> IdempotencyBuilder {
        let hook = self.clone();
        settings.fulfil(move |sale| {
            let (calls, ways) = &mut *hook.0.lock().unwrap();
            calls.push(sale);
            let way = ways.pop_front();
            async move {
                sleep(if way == Some("hangs") { HOUR } else { Duration::from_micros(10) }).await;
                assert_ne!(way, Some("panics"));
                way.map_or(Ok(()), |way| Err(way.into()))
            }
        })
    }

    fn calls(&self) -> usize {
        self.0.lock().unwrap().0.len()
    }

    async fn sweep(&self, market: &Market) {
        self.on(market.settings()).build().operator().sweep(&market.mock).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn hook_follows_the_money_and_not_the_handler() {
    let (market, hook) = (Market::keeping_books(), Hook::default());
    let shop = market.shop_with(hook.on(market.settings()), guarded!());
    for _ in 0..3 {
        market.mock.fail_settle(Fault::Refuse("insufficient_funds"));
        assert_eq!(shop.buy(&[]).await.status(), 402);
    }
    hook.sweep(&market).await;
    assert_eq!((shop.runs(), hook.calls()), (3, 0));

    assert_served(&shop.buy(&[]).await, "MISS");
    sleep(HOUR).await;
    assert!(market.only_sale().await.fulfilled, "with no sweep");
    assert_served(&shop.buy(&[]).await, "HIT");
    hook.sweep(&market).await;
    assert_eq!(hook.calls(), 1);
}

#[tokio::test(start_paused = true)]
async fn hook_that_fails_panics_or_hangs_is_called_again_after_a_pause() {
    let (market, hook) = (Market::keeping_books(), Hook::failing(&["fails", "panics", "hangs"]));
    market.shop_with(hook.on(market.settings()), guarded!()).buy(&[]).await;
    for calls in 1..=3 {
        sleep(Duration::from_millis(10)).await;
        hook.sweep(&market).await;
        assert_eq!((hook.calls(), market.only_sale().await.fulfilled), (calls, false));
        sleep(HOUR).await;
        hook.sweep(&market).await;
    }
    assert_eq!((hook.calls(), market.only_sale().await.fulfilled), (4, true));
}

#[tokio::test(start_paused = true)]
async fn sweepers_share_a_backlog_and_skip_refunds_and_other_namespaces() {
    let (market, hook) = (Market::keeping_books(), Hook::default());
    let shop = market.shop(guarded!());
    for _ in 0..150 {
        shop.order_as(&identifier(), get(&[])).await;
    }
    market.operator().mark_refunded(&market.sales().await[0], "0x1").await.unwrap();
    market.shop_with(market.settings().namespace("other"), guarded!()).buy(&[]).await;
    quiet().await;

    tokio::join!(hook.sweep(&market), hook.sweep(&market));
    assert_eq!((hook.calls(), market.sales().await.iter().filter(|sale| sale.fulfilled).count()), (149, 149));
}
