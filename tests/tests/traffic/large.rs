//! Responses around and past the limit on what is stored.

use e2e::{
    seller::serve,
    shop::{ID, Shop, get},
    wire::{assert_replays, assert_served, header},
};
use x402_idempotency_testkit::TestBuyer;

use crate::support::{MIB, assert_gone, feed::chunk};

fn of_length(length: usize) -> http::Request<bytes::Bytes> {
    get(&[("x-test-bytes", &length.to_string())])
}

#[tokio::test]
async fn response_at_the_limit_is_replayed() {
    for layering in both!() {
        let shop = Shop::new(layering);
        let first = shop.order(of_length(MIB)).await;
        assert_eq!(first.body().len(), MIB);
        assert_replays(&shop.order(of_length(MIB)).await, &first);
    }
}

#[tokio::test]
async fn longer_response_arrives_whole_with_its_length_and_a_guard_makes_it_once_more() {
    for length in [MIB + 1, 20 * MIB] {
        for layering in both!() {
            let shop = Shop::new(layering);
            let buyer = TestBuyer::over_http(&serve(shop.app.clone()).await).unwrap();
            let first = buyer.buy(of_length(length), ID).await.unwrap();
            assert_served(&first, "MISS");
            assert_eq!(
                (first.body().len(), header(&first, "content-length")),
                (length, &*length.to_string())
            );
            // The handler repeats a block of 61 characters, so a misplaced slice would show.
            assert!(first.body()[61..] == first.body()[..length - 61]);
            if shop.mode.guarded {
                assert_served(&buyer.buy(of_length(length), ID).await.unwrap(), "MISS");
            }
            assert_gone(&buyer.buy(of_length(length), ID).await.unwrap());
            shop.assert_charges_and_runs(1, 1 + usize::from(shop.mode.guarded));
        }
    }
}

#[tokio::test]
async fn download_that_is_dropped_part_way_is_produced_again_free() {
    // What the sockets can buffer, and more than that.
    for length in [3_000_000, 64 * MIB] {
        let shop = Shop::new(guarded!());
        let buyer = TestBuyer::over_http(&serve(shop.app.clone()).await).unwrap();
        let request = || of_length(length);
        let payment = buyer.sign(&request(), Some(ID)).await.unwrap();
        chunk(buyer.stream(request(), Some(&payment)).await.unwrap().body_mut()).await;

        let retry = buyer.buy(request(), ID).await.unwrap();
        assert_eq!((retry.status().as_u16(), retry.body().len()), (200, length));
        shop.assert_charges_and_runs(1, 2);
    }
}

#[tokio::test]
async fn route_can_choose_to_produce_a_long_response_again() {
    let shop = Shop::new(guarded!(.max_response_bytes(8).rerun_when_gone()));
    for _ in 0..4 {
        assert_served(&shop.buy(&[]).await, "MISS");
    }
    assert_gone(&shop.buy(&[]).await);
    shop.assert_charges_and_runs(1, 4);
}
