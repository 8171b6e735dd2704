//! A paywall that goes round the proxy, and receipts that only look like one.

use e2e::wire::{assert_problem, assert_served, header, identifier};

use crate::support::Shop;

#[tokio::test]
async fn once_the_paywall_has_gone_round_the_proxy_nobody_is_charged_until_that_is_mended() {
    let (shop, id) = (Shop::start(&[]).await, identifier());
    shop.app.point_at(shop.facilitator.url());
    assert_eq!(shop.buy(Some(&identifier()), &[]).await.status(), 200);
    for (id, steering) in [(Some(&*id), &[][..]), (None, &[]), (None, &[("x-test-first", "1")])] {
        assert_problem(&shop.buy(id, steering).await, 502, "upstream_misconfigured", "none");
    }
    // A paywall asks this of each of its facilitators, whichever it then picks.
    assert_eq!(shop.proxy.page("supported").await.0, 200);
    assert_eq!((shop.buy(None, &[]).await.status().as_u16(), shop.settlements()), (502, 1));
    shop.proxy.logs("payments on eip155:84532 are refused").await;

    shop.app.point_at(&shop.proxy.inner);
    assert_served(&shop.buy(Some(&id), &[]).await, "MISS");
    shop.app.take_events();
    assert_served(&shop.buy(None, &[]).await, "MISS");
    assert_eq!(shop.app.take_events(), ["verify 200", "handler", "settle 200"]);
    assert_eq!(shop.settlements(), 3);
}

#[tokio::test]
async fn a_receipt_that_the_app_repeats_stops_no_sale() {
    let shop = Shop::start(&[]).await;
    let first = shop.buy(None, &[]).await;
    let receipt = header(&first, "payment-response");
    for _ in 0..2 {
        for _ in 0..3 {
            assert_eq!(shop.buy(Some(&identifier()), &[("x-test-repeats", receipt)]).await.status(), 200);
        }
        assert_served(&shop.buy(Some(&identifier()), &[]).await, "MISS");
    }
    assert_eq!(shop.settlements(), 3);
}
