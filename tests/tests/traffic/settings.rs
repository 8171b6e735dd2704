//! A route's own settings for the fingerprint and for what is stored.

use axum::{response::Response, routing::any};
use e2e::{
    shop::{ID, Shop},
    spy::SpyStore,
    wire::{assert_replays, assert_served, header},
};
use http::{HeaderName, HeaderValue, header::ACCEPT_LANGUAGE, request::Parts};
use x402_idempotency::{Idempotency, Part, store::MemoryStore};

use crate::support::{assert_differs, post, steered};

fn named(request: &Parts) -> Option<String> {
    Some(request.headers.get("x-name")?.to_str().ok()?.to_owned())
}

#[tokio::test]
async fn added_header_counts_and_others_do_not() {
    for layering in both!(.fingerprint_header(ACCEPT_LANGUAGE)) {
        let shop = Shop::new(layering);
        let first = shop.buy(&[("accept-language", "de"), ("user-agent", "a")]).await;
        assert_replays(&shop.buy(&[("accept-language", "de"), ("user-agent", "b")]).await, &first);
        for other in [&[("accept-language", "fr")][..], &[], &[("accept-language", "de"); 2]] {
            assert_differs(&shop.buy(other).await, &["header:accept-language"]);
        }
    }
}

#[tokio::test]
async fn operation_id_counts_beside_the_rest() {
    for layering in both!(.operation_id(named)) {
        let shop = Shop::new(layering);
        let first = shop.buy(&[("x-name", "7")]).await;
        assert_replays(&shop.buy(&[("x-name", "7")]).await, &first);
        assert_differs(&shop.buy(&[("x-name", "8")]).await, &["operation"]);
        assert_differs(&shop.buy(&[]).await, &["operation"]);
        assert_differs(&shop.order(e2e::wire::get("/other", &[("x-name", "7")])).await, &["path"]);
    }
}

#[tokio::test]
async fn range_counts_where_the_first_request_had_it_and_credentials_always() {
    for name in ["range", "authorization"] {
        let shop = Shop::new(guarded!());
        let first = shop.buy(&[(name, "a")]).await;
        assert_replays(&shop.buy(&[(name, "a")]).await, &first);
        assert_differs(&shop.buy(&[(name, "b")]).await, &[name]);
        assert_differs(&shop.buy(&[]).await, &[name]);

        let shop = Shop::new(guarded!());
        let (first, added) = (shop.buy(&[]).await, shop.buy(&[(name, "a")]).await);
        if name == "range" {
            assert_replays(&added, &first)
        } else {
            assert_differs(&added, &["credentials"])
        }
    }
}

#[tokio::test]
async fn scope_replaces_credentials_and_keeps_tenants_apart() {
    for layering in both!(.scope(named)) {
        let shop = Shop::new(layering);
        let first = shop.buy(&[("x-name", "ann"), ("authorization", "old")]).await;
        assert_replays(&shop.buy(&[("x-name", "ann"), ("authorization", "new")]).await, &first);
        assert_served(&shop.buy(&[("x-name", "bob"), ("authorization", "old")]).await, "MISS");
        shop.assert_charges_and_runs(2, 2);
    }
}

#[tokio::test]
async fn term_that_is_left_out_is_the_only_one_that_may_change() {
    let terms = [
        (Part::Scheme, "scheme", "scheme"),
        (Part::Network, "network", "network"),
        (Part::Asset, "asset", "asset"),
        (Part::Amount, "amount", "amount"),
        (Part::Recipient, "payTo", "recipient"),
    ];
    for (left_out, ..) in terms {
        let shop = Shop::new(guarded!(.leave_out(left_out)));
        let first = shop.buy(&[]).await;
        for (part, field, name) in terms {
            let mut payment = shop.sign(Some(ID)).await;
            payment["accepted"][field] = "eip155:1".into();
            let retry = shop.pay(&payment, &[]).await;
            if part == left_out { assert_replays(&retry, &first) } else { assert_differs(&retry, &[name]) }
        }
        shop.assert_charges_and_runs(1, 1);
    }
}

#[tokio::test]
async fn body_and_credentials_can_be_left_out() {
    for layering in both!(.leave_out(Part::Body).leave_out(Part::Credentials).max_request_bytes(1)) {
        let shop = Shop::new(layering);
        let request = |media_type, token: &'static str| {
            let mut request = post(media_type, token);
            request.headers_mut().insert("authorization", HeaderValue::from_static(token));
            request
        };
        let first = shop.order(request("text/plain", "old")).await;
        assert_served(&first, "MISS");
        assert_replays(&shop.order(request("text/html", "new")).await, &first);
    }
}

#[tokio::test]
async fn change_of_settings_strands_no_purchase() {
    let strict = || guarded!(.fingerprint_header(ACCEPT_LANGUAGE).operation_id(named));
    let loose = || guarded!(.leave_out(Part::Body).leave_out(Part::Amount));
    for (before, after) in [(strict(), loose()), (loose(), strict())] {
        let store = MemoryStore::default();
        let shop = |layering| Shop::with(Idempotency::builder(store.clone()), steered(), layering);
        let (before, after) = (shop(before), shop(after));
        let first = before.order(post("text/plain", "x")).await;
        assert_replays(&after.order(post("text/plain", "x")).await, &first);
    }
}

#[tokio::test]
async fn secrets_of_a_response_are_neither_stored_nor_replayed() {
    const DROPPED: [&str; 8] = [
        "set-cookie",
        "authorization",
        "www-authenticate",
        "x-api-key",
        "keep-alive",
        "x-hop",
        "x-sensitive",
        "x-dropped",
    ];
    let handler = any(async || {
        let mut response = Response::builder().header("connection", "x-hop");
        for name in DROPPED.into_iter().chain(["x-auth-token", "x-other"]) {
            let mut value =
                HeaderValue::from_static(if DROPPED.contains(&name) { "secret" } else { "public" });
            value.set_sensitive(name == "x-sensitive");
            response = response.header(name, value);
        }
        response.body(String::from("goods")).unwrap()
    });
    let name = HeaderName::from_static;
    for layering in both!(.drop_header(name("x-dropped")).keep_header(name("x-auth-token"))) {
        let store = SpyStore::default();
        let shop = Shop::with(Idempotency::builder(store.clone()), handler.clone(), layering);
        let (first, retry) = (shop.buy(&[]).await, shop.buy(&[]).await);
        for name in DROPPED {
            assert_eq!((header(&first, name), header(&retry, name)), ("secret", ""), "{name}");
        }
        assert_eq!((header(&retry, "x-auth-token"), header(&retry, "x-other")), ("public", "public"));
        assert!(store.was_given("public") && !store.was_given("secret"));
    }
}

#[tokio::test]
async fn request_is_stored_only_as_digests() {
    for layering in both!(.scope(named).fingerprint_header(ACCEPT_LANGUAGE)) {
        let store = SpyStore::default();
        let shop = Shop::with(Idempotency::builder(store.clone()), steered(), layering);
        let mut request = http::Request::post("/secret?secret");
        for name in ["x-name", "authorization", "accept-language", "range", "cookie"] {
            request = request.header(name, "secret");
        }
        assert_served(&shop.order(request.body("secret").unwrap()).await, "MISS");
        assert!(!store.was_given("secret"));
    }
}
