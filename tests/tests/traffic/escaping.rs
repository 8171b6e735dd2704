//! A buyer's text reaches no header, log line or store key as it was written.

use axum::routing::any;
use e2e::{
    process::Process,
    seller::Seller,
    shop::{ID, Shop, get},
    wire::{self, assert_problem, assert_served, identifier},
};
use serde_json::json;
use x402_idempotency::Purchase;
use x402_idempotency_testkit::{Fault, MockFacilitator, TestBuyer};

const HOSTILE: &str = "\r\nx-injected: EVIL\u{1b}[2J\0{*}";

#[tokio::test]
async fn identifier_of_bad_grammar_is_refused_and_not_quoted() {
    for layering in both!(.optional()) {
        let shop = Shop::new(layering);
        let texts =
            [format!("{ID}{HOSTILE}"), format!("{ID}é"), "E".repeat(15), "E".repeat(129), String::new()];
        for id in
            texts.map(|text| json!(text)).into_iter().chain([json!(1234567890123456789_u64), json!([ID])])
        {
            let mut payment = shop.sign(Some(ID)).await;
            payment["extensions"]["payment-identifier"]["info"]["id"] = id;
            let detail = assert_problem(&shop.pay(&payment, &[]).await, 400, "identifier_invalid", "none");
            assert!(!detail.contains("EVIL") && !detail.contains(ID));
        }
        shop.assert_untouched();
    }
}

#[tokio::test]
async fn store_key_is_a_hash_in_which_scope_and_identifier_cannot_run_together() {
    let handler = any(async |purchase: Purchase| purchase.key().to_string());
    let scope = |request: &http::request::Parts| Some(format!("{}{HOSTILE}", request.uri.query()?));
    let shop = Shop::selling(handler, guarded!(.scope(scope)));
    for (id, scope) in [("0123456789abcdef", "ab"), ("0123456789abcdefa", "b"), ("b0123456789abcdef", "a")] {
        let response = shop.order_as(id, wire::get(&format!("/paid?{scope}"), &[])).await;
        assert_served(&response, "MISS");
        assert!(response.body().len() == 64 && response.body().iter().all(u8::is_ascii_hexdigit));
    }
}

#[tokio::test]
async fn hostile_text_in_any_field_reaches_no_header_and_no_log_line() {
    let mock = MockFacilitator::new();
    let facilitator = mock.serve().await.unwrap();
    for flags in [&[][..], &["--plain"]] {
        let mut command = Seller::command(facilitator.url(), flags);
        let mut seller = Process::spawn(command.env("RUST_LOG", "x402_idempotency=trace"));
        let buyer = TestBuyer::over_http(&seller.line_after("listening ").await).unwrap();
        let fields = [
            "/accepted/scheme",
            "/accepted/network",
            "/accepted/payTo",
            "/resource/url",
            "/payload/signature",
            "/payload/authorization/from",
            "/payload/authorization/nonce",
        ];
        for field in fields {
            for loses_answer in [false, true] {
                let id = identifier();
                let mut payment = buyer.sign(&get(&[]), Some(&id)).await.unwrap();
                *payment.pointer_mut(field).unwrap() = HOSTILE.into();
                if loses_answer {
                    mock.fail_settle(Fault::LoseAnswer);
                }
                // A first try, a retry and a conflict.
                for target in ["/paid?q=%0d%0aEVIL", "/paid?q=%0d%0aEVIL", "/paid?EVIL"] {
                    let response = buyer.send(wire::get(target, &[]), Some(&payment)).await.unwrap();
                    assert!(!format!("{:?}", response.headers()).contains("EVIL"), "{response:?}");
                    let is_ours = wire::header(&response, "content-type") == "application/problem+json";
                    assert!(!(is_ours && format!("{response:?}").contains("EVIL")), "{response:?}");
                }
            }
        }
        seller.signal("TERM");
        seller.wait().await;
        let log = seller.stderr();
        assert!(log.contains("the payment is unresolved") && log.contains("identifier_conflict"), "{log}");
        for raw in ["\r", "\nx-injected", "\u{1b}", "\0", "pay_"] {
            assert!(!log.contains(raw), "{raw:?} in {log}");
        }
    }
}
