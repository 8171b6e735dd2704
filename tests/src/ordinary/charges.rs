//! Whether to charge depends on the payer and the goods.

use http::Method;
use x402_idempotency_testkit::Fault;

use super::{
    Site,
    visitor::{NOTICE, Name},
};
use crate::{
    process::eventually,
    wire::{assert_problem, assert_served, json, transaction},
};

pub(super) async fn a_retry_with_new_incidental_headers_is_charged_once(site: &Site) {
    for name in [Name::Nothing, Name::Key, Name::Identifier] {
        let visitor = site.visitor(name);
        visitor
            .pay_and_leave(&[
                ("cookie", "_ga=1; session=a; AWSALB=1"),
                ("x-request-id", "1"),
                ("user-agent", "a"),
            ])
            .await;
        let verified = site.mock.verify_calls();
        let retry =
            [("cookie", "AWSALB=2;session=a; _ga_X=2"), ("traceparent", "2"), ("x-session-trace-id", "2")];
        let replay = visitor.buy(&retry).await;
        assert_served(&replay, "HIT");
        assert!(replay.headers().contains_key("age"));
        assert_eq!(visitor.charges_and_runs(), (1, 1), "{name:?}");
        assert_eq!(site.mock.verify_calls() - verified, usize::from(name != Name::Identifier));
    }
}

pub(super) async fn a_retry_on_other_terms_is_charged_once(site: &Site) {
    for terms in ["1001", "elsewhere"] {
        let visitor = site.visitor(Name::Nothing);
        visitor.pay_and_leave(&[]).await;
        assert_served(&visitor.buy(&[("x-test-terms", terms)]).await, "HIT");
        assert_eq!(visitor.charges_and_runs(), (1, 1), "{terms}");

        // Behind a proxy a lost answer leaves no response, so the retry is a free run on today's terms.
        visitor.pay_unheard(&[]).await;
        visitor.resolve().await;
        assert_eq!(visitor.buy(&[("x-test-terms", terms)]).await.status(), 200);
        assert_eq!(visitor.charges_and_runs().0, 2, "{terms}");
    }
}

pub(super) async fn a_dearer_retry_is_told_once(site: &Site) {
    for retry in [&[("x-test-terms", "2000")][..], &[("x-test-terms", "elsewhere"), ("api-key", "bob")]] {
        let visitor = site.visitor(Name::Nothing);
        visitor.pay_and_leave(&[]).await;
        let told = visitor.buy(retry).await;
        assert!(assert_problem(&told, 410, "response_unavailable", "settled").contains("refund"));
        assert_eq!(visitor.charges_and_runs(), (1, 1));
        assert_served(&visitor.buy(retry).await, "MISS");
        let sales = visitor.sales(|sales| sales.len() == 2 && sales[1].delivered == Some(true)).await;
        assert_eq!(
            (sales[0].transaction.clone(), sales[0].delivered),
            (Some(transaction(&told)), Some(false))
        );
    }
}

pub(super) async fn a_named_retry_on_other_terms_gets_the_receipt(site: &Site) {
    for name in [Name::Key, Name::Identifier, Name::Guessable] {
        let visitor = site.visitor(name);
        let first = visitor.buy(&[]).await;
        for (terms, part) in [("1001", "amount"), ("elsewhere", "recipient")] {
            let conflict = visitor.buy(&[("x-test-terms", terms)]).await;
            assert_problem(&conflict, 409, "identifier_conflict", "settled");
            assert_eq!(
                (transaction(&conflict), &json(&conflict)["differs"][0]),
                (transaction(&first), &part.into())
            );
        }
        assert_eq!(visitor.charges_and_runs(), (1, 1), "{name:?}");
    }
}

pub(super) async fn an_empty_wallet_gets_no_402(site: &Site) {
    for (name, terms) in
        [(Name::Nothing, ""), (Name::Nothing, "upfront"), (Name::Key, ""), (Name::Guessable, "")]
    {
        let (visitor, terms) = (site.visitor(name), [("x-test-terms", terms)]);
        let when_empty = async || {
            site.mock.fail_verify(Fault::Refuse("insufficient_funds"));
            visitor.buy(&terms).await
        };
        assert_eq!(when_empty().await.status(), 402);
        visitor.pay_unheard(&terms).await;
        assert!(assert_problem(&when_empty().await, 403, "replay_denied", "unknown").contains("wallet"));
        visitor.resolve().await;
        assert_eq!(visitor.buy(&terms).await.status(), 200);
        assert_eq!(when_empty().await.status(), if name == Name::Nothing { 402 } else { 403 });
        assert_eq!(visitor.charges_and_runs().0, 1, "{name:?}");
    }
}

pub(super) async fn a_post_whose_buyer_hangs_up_is_done_once_and_paid(site: &Site) {
    for (method, charges) in [(Method::POST, 1), (Method::GET, 0)] {
        let visitor = site.visitor(Name::Nothing);
        let (payment, mut request) =
            (visitor.sign(&[]).await, visitor.request("/paid", &[("x-test-delay-ms", "900")]));
        *request.method_mut() = method;
        tokio::select! {
            response = visitor.buyer.send(request.clone(), Some(&payment)) => panic!("answered early: {response:?}"),
            () = eventually("the handler to start", async || (visitor.charges_and_runs().1 == 1).then_some(())) => {}
        }
        if charges == 0 {
            tokio::time::sleep(5 * NOTICE).await;
        } else {
            for _ in 0..4 {
                _ = tokio::time::timeout(2 * NOTICE, visitor.buyer.send(request.clone(), Some(&payment)))
                    .await;
            }
            let anew = visitor.sign(&[]).await;
            assert_served(&visitor.buyer.send(request, Some(&anew)).await.unwrap(), "HIT");
        }
        assert_eq!(visitor.charges_and_runs(), (charges, 1));
    }
}

pub(super) async fn a_paid_redirect_can_be_followed(site: &Site) {
    for name in [Name::Nothing, Name::Key, Name::Identifier] {
        let visitor = site.visitor(name);
        let payment = visitor.sign(&[]).await;
        assert_eq!(visitor.send(&payment, &[("x-test-status", "303")]).await.status(), 303);
        let followed = visitor.buyer.send(visitor.request("/free", &[]), Some(&payment)).await.unwrap();
        assert_eq!(followed.body(), "the file", "{name:?}");
        assert_eq!(visitor.charges_and_runs(), (1, 1));
    }
}
