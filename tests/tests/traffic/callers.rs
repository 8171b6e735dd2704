//! Who counts as the same caller, and what a purchase is found by.

use std::time::Duration;

use axum::Router;
use e2e::{
    market::Market,
    shop::{ID, Shop, get},
    wire::{self, assert_problem, assert_replays, assert_served, whole},
};
use futures_util::future::join_all;
use http::header::{ACCEPT_LANGUAGE, HeaderName};
use x402_axum::X402Middleware;
use x402_idempotency::{Part, Route};
use x402_idempotency_testkit::{Fault, MockFacilitator, TestBuyer, price_tag};

use crate::support::{assert_differs, meddled, post, settings, steered};

#[tokio::test]
async fn credentials_count_and_what_hops_add_does_not() {
    let credentials = [
        "api-key",
        "x-auth",
        "x-access-token",
        "x-session",
        "client-secret",
        "x-user-id",
        "x_tenant",
        "x-account",
    ];
    let incidental = [
        "user-agent",
        "idempotency-key",
        "traceparent",
        "x-request-id",
        "x-amzn-trace-id",
        "x-forwarded-for",
        "mcp-session-id",
        "accept",
    ];
    let cookies = [("sid=1", "sid=2", true), ("a=1; a=2", "a=2; a=1", true), ("", "_gateway=1", true)]
        .into_iter()
        .chain([
            ("AWSELBAuthSessionCookie-0=1", "AWSELBAuthSessionCookie-0=2", true),
            ("a=1; b=2; _ga=1", "b=2;a=1", false),
            ("", "_ga_1X=2; __cf_bm=2; AWSALB=2; ph_x_posthog=2", false),
        ]);
    let headers = credentials
        .map(|name| (name, "1", "2", true))
        .into_iter()
        .chain(incidental.map(|name| (name, "1", "2", false)));
    for (name, first, second, counts) in
        headers.chain(cookies.map(|(one, other, counts)| ("cookie", one, other, counts)))
    {
        for shop in both!().map(Shop::new) {
            let (first, retry) = (shop.buy(&[(name, first)]).await, shop.buy(&[(name, second)]).await);
            if counts {
                assert_differs(&retry, &["credentials"]);
                assert_eq!(wire::transaction(&retry), wire::transaction(&first));
            } else {
                assert_replays(&retry, &first);
            }
            shop.assert_charges_and_runs(1, 1);
        }
    }
}

#[tokio::test]
async fn a_scope_replaces_all_but_vary() {
    for shop in both!(.scope(|_| Some("tenant".into()))).map(Shop::new) {
        let asking = |cookie, accept| {
            get(&[("x-test-vary", "Accept, User-Agent"), ("cookie", cookie), ("accept", accept)])
        };
        let first = shop.order(asking("sid=1", "text/csv")).await;
        assert_replays(&shop.order(asking("sid=2", "text/csv")).await, &first);
        assert_differs(&shop.order(asking("sid=1", "text/html")).await, &["vary"]);
    }
}

#[tokio::test]
async fn a_route_can_name_just_what_tells_its_users_apart() {
    for shop in both!(.caller_header(HeaderName::from_static("x-who")).caller_cookie("sid")).map(Shop::new) {
        let asking =
            |who, cookie, token| get(&[("x-who", who), ("cookie", cookie), ("authorization", token)]);
        let first = shop.order(asking("alice", "sid=1; theme=1", "1")).await;
        assert_replays(&shop.order(asking("alice", "sid=1; theme=2", "2")).await, &first);
        assert_differs(&shop.order(asking("bob", "sid=1", "1")).await, &["credentials"]);
        assert_differs(&shop.order(asking("alice", "sid=2", "1")).await, &["credentials"]);
    }
}

#[tokio::test(start_paused = true)]
async fn new_cookies_at_once_get_one_response_between_them() {
    let shop = Shop::new(guarded!());
    let cookies: Vec<_> = (0..20).map(|user| format!("sid={user}")).collect();
    let answers =
        join_all(cookies.iter().map(async |it| shop.buy(&[("cookie", it), ("x-test-delay-ms", "50")]).await))
            .await;
    let count = |status: u16| answers.iter().filter(|answer| answer.status() == status).count();
    assert_eq!((count(200), count(409)), (1, 19));
    shop.assert_charges_and_runs(1, 1);
}

#[tokio::test(start_paused = true)]
async fn a_new_cookie_gets_nothing_while_the_response_or_its_replay_is_on_its_way() {
    for is_replay in [false, true] {
        let (shop, long) = (Shop::new(guarded!()), [("x-test-bytes", "200000")]);
        if is_replay {
            drop(shop.open_as(ID, get(&long)).await);
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        let slow = shop.open_as(ID, get(&long)).await;
        assert_problem(&shop.buy(&[("cookie", "sid=2")]).await, 503, "in_progress", "settled");
        assert_eq!(whole(slow).await.body().len(), 200_000);
        assert_differs(&shop.buy(&[("cookie", "sid=2")]).await, &["credentials"]);
        shop.assert_charges_and_runs(1, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_cookie_gets_nothing_while_a_replay_goes_on_after_the_first_connection_has_left() {
    let (shop, long) = (Shop::new(guarded!()), [("x-test-bytes", "200000")]);
    let first = shop.open_as(ID, get(&long)).await;
    let replay = shop.open_as(ID, get(&long)).await;
    drop(first);
    for _try in 0..3 {
        assert_problem(&shop.buy(&[("cookie", "sid=2")]).await, 503, "in_progress", "settled");
    }
    assert_eq!(whole(replay).await.body().len(), 200_000);
    assert_differs(&shop.buy(&[("cookie", "sid=2")]).await, &["credentials"]);
    shop.assert_charges_and_runs(1, 1);
}

#[tokio::test]
async fn no_header_finds_a_purchase_and_those_that_chose_its_response_must_match_to_see_it() {
    let (partial, unchanged) = (("x-test-status", "206"), ("x-test-status", "304"));
    for (first, retry, cache) in [
        (&[("accept-language", "de")][..], &[("accept-language", "de")][..], "HIT"),
        (&[("accept-language", "de")], &[("accept-language", "fr")], "MISS"),
        (&[partial, ("range", "bytes=0-9")], &[("range", "bytes=0-9")], "HIT"),
        (&[partial, ("range", "bytes=0-9")], &[], "MISS"),
        (&[("range", "bytes=0-9")], &[], "HIT"),
        (&[unchanged, ("if-none-match", "\"1\"")], &[("if-none-match", "\"1\"")], "HIT"),
        (&[unchanged, ("if-none-match", "\"1\"")], &[], "MISS"),
        (&[("x-test-vary", "*")], &[], "MISS"),
    ] {
        let market = Market::default();
        let shop = market.stock_shop_with(1000, Route::new().fingerprint_header(ACCEPT_LANGUAGE));
        shop.abandon(first).await;
        assert_eq!(
            wire::header(&shop.buy_stock(retry).await, "x-payment-identifier-cache"),
            cache,
            "{first:?} {retry:?}"
        );
        assert_eq!(market.settlements(), 1);
    }
}

#[tokio::test]
async fn a_stale_answer_to_a_post_is_handed_over_and_what_is_left_out_holds_with_no_name() {
    let market = Market::default();
    let route = || Route::new().leave_out(Part::Amount).leave_out(Part::Body).leave_out(Part::Credentials);
    market.mock.fail_settle(Fault::LoseAnswer);
    for (price, body, status) in [(1000, "one", 503), (9000, "two", 200)] {
        let shop = market.stock_shop_with(price, route());
        let mut request = post("text/plain", body).map(|_| body.into());
        request
            .headers_mut()
            .extend(get(&[("x-test-cache-control", "max-age=0"), ("api-key", body)]).headers().clone());
        let response = shop.buyer.send(request, Some(&shop.sign(None).await)).await.unwrap();
        assert_eq!((response.status().as_u16(), shop.runs()), (status, usize::from(status == 503)));
    }
    assert_eq!(market.settlements(), 1);
}

#[tokio::test]
async fn a_payment_that_is_sent_again_is_its_buyers_only_if_that_settles_it() {
    for (fault, cache) in [(Fault::LoseRequest, "HIT"), (Fault::LoseAnswer, "MISS")] {
        for identifier in [None, Some("order-000000000001")] {
            let shop = Market::default().stock_shop();
            let payment = shop.sign(identifier).await;
            shop.mock.fail_settle(fault.clone());
            assert_eq!(shop.pay(&payment, &[]).await.status(), 503);
            assert_served(&shop.pay(&payment, &[]).await, cache);
            assert_eq!(shop.mock.settlements().len(), 1);
        }
    }
}

#[tokio::test]
async fn an_identifier_made_of_the_payers_address_is_guessable() {
    let shop = Shop::new(guarded!());
    let identifier = format!("{}-17", shop.buyer.payer().to_uppercase());
    shop.order_as(&identifier, get(&[])).await;
    let mut forged = shop.sign(Some(&identifier)).await;
    forged["payload"]["signature"] = "0x".into();
    assert_problem(&shop.pay(&forged, &[]).await, 403, "replay_denied", "unknown");
}

#[tokio::test]
async fn where_the_app_goes_first_a_replay_still_costs_no_facilitator_call_and_a_lost_answer_is_recovered() {
    let mock = MockFacilitator::new();
    let buyer = TestBuyer::new(crate::own_paywall::app_first(&mock));
    let (payment, other) = (buyer.sign(&get(&[]), Some(ID)).await.unwrap(), wire::identifier());
    let first = buyer.send(get(&[]), Some(&payment)).await.unwrap();
    assert_replays(&buyer.send(get(&[]), Some(&payment)).await.unwrap(), &first);
    assert_replays(&buyer.buy(get(&[]), ID).await.unwrap(), &first);
    assert_eq!((mock.verify_calls(), mock.settle_calls()), (1, 1));

    mock.fail_settle(Fault::LoseAnswer);
    assert_eq!(buyer.buy(get(&[]), &other).await.unwrap().status(), 503);
    assert_served(&buyer.buy(get(&[]), &other).await.unwrap(), "MISS");
    assert_eq!(mock.settlements().len(), 2);
}

#[tokio::test]
async fn the_facilitator_is_never_sent_an_identifier() {
    let shop = meddled(guarded!(), |request, _| assert!(!request.to_string().contains("order-0")));
    shop.mock.fail_settle(Fault::LoseRequest);
    assert_eq!(shop.order_as("order-000000000001", get(&[])).await.status(), 503);
    assert_served(&shop.order_as("order-000000000001", get(&[])).await, "HIT");
    assert_eq!((shop.mock.verify_calls(), shop.mock.settle_calls()), (2, 2));
}

#[tokio::test]
async fn a_paid_redirect_to_a_path_that_the_same_paywall_gives_away_is_followed() {
    let mock = MockFacilitator::new();
    let guard = x402_idempotency_x402rs::Guard::new(settings().build(), mock.clone(), mock.clone());
    let paywall = X402Middleware::from_facilitator(guard.facilitator()).with_dynamic_price(|_, uri, _| {
        std::future::ready(Vec::from_iter((uri.path() != "/free").then(|| price_tag(1000))))
    });
    let buyer = TestBuyer::new(Router::new().route("/{*path}", steered().layer(guard.protect(paywall))));
    let payment = buyer.sign(&get(&[]), Some(ID)).await.unwrap();
    for (target, asked, status) in [("/paid", "303", 303), ("/free", "200", 200), ("/other", "200", 409)] {
        let response =
            buyer.send(wire::get(target, &[("x-test-status", asked)]), Some(&payment)).await.unwrap();
        assert_eq!(response.status(), status);
    }
    assert_eq!((mock.verify_calls(), mock.settlements().len()), (1, 1));
}
