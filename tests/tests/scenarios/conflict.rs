use bytes::Bytes;
use e2e::{
    shop::{ID, Shop, USUAL, all, modes},
    wire::*,
};
use http::{Method, Request};
use serde_json::{Value, json};

fn order() -> Request<Bytes> {
    let request = Request::post("/a/paid?city=oslo")
        .header("content-type", "application/json")
        .header("authorization", "Bearer first-token")
        .header("range", "bytes=0-9");
    request.body(r#"{"days":3}"#.into()).unwrap()
}

fn set(request: &mut Request<Bytes>, name: &'static str, value: &str) {
    request.headers_mut().insert(name, value.parse().unwrap());
}

const OTHER_ADDRESS: &str = "0x00000000000000000000000000000000000000aa";

type Change = fn(&mut Request<Bytes>, &mut Value);

const CHANGES: &[(&str, Change)] = &[
    ("scheme", |_, payment| payment["accepted"]["scheme"] = json!("upto")),
    ("network", |_, payment| payment["accepted"]["network"] = json!("eip155:8453")),
    ("asset", |_, payment| payment["accepted"]["asset"] = json!(OTHER_ADDRESS)),
    ("amount", |_, payment| payment["accepted"]["amount"] = json!("1001")),
    ("recipient", |_, payment| payment["accepted"]["payTo"] = json!(OTHER_ADDRESS)),
    ("payer", |_, payment| payment["payload"]["authorization"]["from"] = json!(OTHER_ADDRESS)),
    ("payer", |_, payment| payment["payload"]["authorization"]["from"] = Value::Null),
    ("method", |request, _| *request.method_mut() = Method::PUT),
    ("path", |request, _| *request.uri_mut() = "/b/paid?city=oslo".parse().unwrap()),
    ("path", |request, _| *request.uri_mut() = "/paid?city=oslo".parse().unwrap()),
    ("query", |request, _| *request.uri_mut() = "/a/paid?city=rome".parse().unwrap()),
    ("query", |request, _| *request.uri_mut() = "/a/paid".parse().unwrap()),
    ("body", |request, _| *request.body_mut() = r#"{"days":4}"#.into()),
    ("media_type", |request, _| set(request, "content-type", "application/merge-patch+json")),
    ("range", |request, _| set(request, "range", "bytes=0-8")),
    ("range", |request, _| _ = request.headers_mut().remove("range")),
    ("authorization", |request, _| set(request, "authorization", "Bearer other-token")),
    ("authorization", |request, _| _ = request.headers_mut().remove("authorization")),
];

#[tokio::test]
async fn a_change_in_any_one_part_gets_409_before_any_charge() {
    for mode in modes(all) {
        let shop = Shop::open(mode).await;
        let first = shop.buyer.buy(order(), ID).await.unwrap();
        let verify_calls = shop.mock.verify_calls();
        for (part, change) in CHANGES {
            let mut request = order();
            let mut payment = shop.buyer.sign(&request, Some(ID)).await.unwrap();
            change(&mut request, &mut payment);
            let response = shop.buyer.send(request, Some(&payment)).await.unwrap();

            let (payment, named) =
                if *part == "payer" { ("unknown", "another wallet") } else { ("settled", *part) };
            let detail = assert_problem(&response, 409, "identifier_conflict", payment);
            assert!(detail.contains(named), "{detail}");
            assert_eq!(json(&response)["differs"], json!([part]));
            let shown = String::from_utf8_lossy(response.body());
            assert!(["oslo", "token", "0x", ID].iter().all(|value| !shown.contains(value)), "{shown}");
        }
        assert_replays(&shop.buyer.buy(order(), ID).await.unwrap(), &first);
        assert_eq!((shop.counts(), shop.mock.verify_calls()), ((1, 1), verify_calls));
    }
}

#[tokio::test]
async fn what_is_not_in_the_fingerprint_may_change() {
    for mode in modes(all) {
        let shop = Shop::open(mode).await;
        let first = shop.buy(&[]).await;
        let mut payment = shop.sign(Some(ID)).await;
        payment["resource"] = json!({ "url": "https://elsewhere.example" });
        payment["accepted"]["extra"]["recentBlockhash"] = json!("new each time");
        payment["accepted"]["maxTimeoutSeconds"] = json!(60);
        let added = [("range", "bytes=0-9"), ("cookie", "_ga=1"), ("user-agent", "other")];
        assert_replays(&shop.pay(&payment, &added).await, &first);
    }
}

#[tokio::test]
async fn only_a_conflict_over_the_body_has_advice_about_uploads() {
    let shop = Shop::open(USUAL).await;
    shop.buyer.buy(order(), ID).await.unwrap();
    let mut other_range = order();
    set(&mut other_range, "range", "bytes=0-8");
    for (request, has_advice) in [(order().map(|_| "{}".into()), true), (other_range, false)] {
        let problem = json(&shop.buyer.buy(request, ID).await.unwrap());
        assert_eq!(problem["code"], "identifier_conflict");
        assert_eq!(problem["detail"].as_str().unwrap().contains("the same parts"), has_advice);
    }
}
