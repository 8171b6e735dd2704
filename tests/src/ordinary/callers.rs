//! Whether to show stored bytes depends on the caller.

use x402_idempotency::Receipt;
use x402_idempotency_testkit::{Fault, TestBuyer};

use super::{Site, visitor::Name};
use crate::wire::{assert_problem, assert_replays, assert_served, transaction};

pub(super) async fn another_user_of_the_wallet_gets_a_run_of_its_own_and_no_second_response(site: &Site) {
    for (name, header, alice, bob) in [
        (Name::Nothing, "api-key", "alice", "bob"),
        (Name::Nothing, "cookie", "sid=alice", "sid=bob"),
        (Name::Key, "x-tenant", "alice", "bob"),
        (Name::Identifier, "cookie", "sid=alice", "sid=bob"),
        (Name::Identifier, "authorization", "Bearer alice", "Bearer bob"),
    ] {
        let (visitor, alice, bob) = (site.visitor(name), [(header, alice)], [(header, bob)]);
        visitor.pay_and_leave(&alice).await;
        let bobs = visitor.buy(&bob).await;
        assert_served(&bobs, "MISS");
        if name != Name::Nothing {
            let conflict = visitor.buy(&alice).await;
            assert_problem(&conflict, 409, "identifier_conflict", "settled");
            assert_eq!(transaction(&conflict), transaction(&bobs));
            assert_replays(&visitor.buy(&bob).await, &bobs);
        }
        assert_eq!(visitor.charges_and_runs(), (1, 2), "{name:?} {header}");
    }
}

pub(super) async fn the_apps_own_answer_leaves_the_purchase_as_it_was(site: &Site) {
    for name in [Name::Nothing, Name::Key, Name::Identifier] {
        for has_response in [true, false] {
            let visitor = site.visitor(name);
            let first = match has_response {
                true => visitor.pay_and_leave(&[]).await,
                false => visitor.pay_unheard(&[]).await,
            };
            visitor.resolve().await;
            for status in ["401", "200"] {
                for payment in [&first, &visitor.sign(&[]).await] {
                    let answer = visitor.send(payment, &[("x-test-turn-away", status)]).await;
                    assert_eq!(
                        (answer.status().as_str(), &answer.body()[..]),
                        (status, &b"not now"[..]),
                        "{name:?}"
                    );
                    assert_eq!(Receipt::from_headers(answer.headers()), None);
                }
            }
            let goods = visitor.buy(&[]).await;
            assert_eq!(
                (goods.status().as_u16(), goods.body().len(), visitor.charges_and_runs().0),
                (200, 32, 1)
            );
        }
    }
}

pub(super) async fn a_guessable_identifier_needs_proof(site: &Site) {
    for (headers, is_secret) in
        [(&[][..], false), (&[("x-tenant", "acme")], false), (&[("x-api-key", "k")], true)]
    {
        let visitor = site.visitor(Name::Guessable);
        let (payment, mut forged) = (visitor.sign(&[]).await, visitor.sign(&[]).await);
        let first = visitor.send(&payment, headers).await;
        forged["payload"]["signature"] = "0x".into();
        site.mock.fail_verify(Fault::Refuse("invalid_exact_evm_payload_signature"));
        let guessed = visitor.send(&forged, if is_secret { &[] } else { headers }).await;
        assert!(assert_problem(&guessed, 403, "replay_denied", "unknown").contains("random"));
        assert_eq!(Receipt::from_headers(guessed.headers()), None);

        let other_wallet = TestBuyer::over_http(&site.url).unwrap();
        let request = visitor.request("/paid", headers);
        let theirs = other_wallet.sign(&request, None).await.unwrap();
        let conflict = other_wallet.send(request, Some(&theirs)).await.unwrap();
        assert!(!assert_problem(&conflict, 409, "identifier_conflict", "unknown").contains("is paid"));

        let (resent, verified) = (visitor.send(&payment, headers).await, site.mock.verify_calls());
        match is_secret {
            true => assert_replays(&resent, &first),
            false => {
                assert!(assert_problem(&resent, 410, "response_unavailable", "settled").contains("random"))
            }
        }
        assert_replays(&visitor.buy(headers).await, &first);
        assert_eq!(site.mock.verify_calls() - verified, usize::from(!is_secret));
        assert_eq!(visitor.charges_and_runs(), (1, 1));
    }
}

pub(super) async fn a_stranger_never_gets_the_stored_bytes(site: &Site) {
    for name in [Name::Nothing, Name::Key, Name::Guessable] {
        let visitor = site.visitor(name);
        let public = visitor.pay_and_leave(&[]).await;
        let strangers = visitor.send(&public, &[]).await;
        assert_served(&strangers, "MISS");
        assert_problem(&visitor.send(&public, &[]).await, 410, "response_unavailable", "settled");
        visitor.sales(|sales| sales[0].resent && sales[0].delivered == Some(true)).await;

        let buyers = visitor.buy(&[]).await;
        assert_served(&buyers, "HIT");
        assert_ne!(buyers.body(), strangers.body());
        assert_eq!(visitor.charges_and_runs(), (1, 2), "{name:?}");
    }
}
