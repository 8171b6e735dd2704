use e2e::{
    process::{Process, eventually},
    seller::PAYER,
    wire,
};
use reqwest::{Client, RequestBuilder, Url};
use x402_idempotency::{Route, ledger::Filter};
use x402_idempotency_sql::sqlx::{Connection, Executor, SqliteConnection};
use x402_idempotency_testkit::Fault;

use crate::support::{self, RunCommand, book, command, dashboard, finish};

const PASSWORD: &str = "X402_IDEMPOTENCY_DASHBOARD_PASSWORD";

async fn status(request: RequestBuilder) -> u16 {
    request.send().await.unwrap().status().as_u16()
}

async fn page(url: &str, name: &str, value: &str) -> String {
    reqwest::get(Url::parse_with_params(url, [(name, value)]).unwrap()).await.unwrap().text().await.unwrap()
}

#[tokio::test]
async fn with_no_password_it_answers_only_at_loopback_and_only_reads() {
    let shop = support::keeping_books(Route::new()).await;
    shop.run(&["dashboard", "--listen", "0.0.0.0:0"], "").await.assert(1, PASSWORD);
    let ((mut process, url), http) = (dashboard(shop.market.store_url()).await, Client::new());
    for (host, expected) in [
        ("localhost:1", 200),
        ("LOCALHOST", 200),
        ("[::1]:1", 200),
        ("rebound.example", 403),
        ("localhost.rebound.example", 403),
        ("127.0.0.1.rebound.example:80", 403),
        ("localhost@rebound.example", 403),
    ] {
        assert_eq!(status(http.get(&url).header("host", host)).await, expected, "{host}");
    }
    assert_eq!(status(http.get(&url).header("x-forwarded-for", "192.0.2.1")).await, 403);
    assert_eq!(status(http.post(&url)).await, 405);
    for (path, expected) in
        [("/other", 404), ("/?purchase=%ff", 404), ("/?days=99999999999&q=", 200), ("/?days=0", 200)]
    {
        assert_eq!(status(http.get(format!("{url}{path}"))).await, expected, "{path}");
    }
    assert!(page(&url, "", "").await.contains("No sales yet"));
    let answer = http.get(&url).send().await.unwrap();
    assert!(answer.headers()["content-security-policy"].to_str().unwrap().starts_with("default-src 'none'"));
    process.signal("TERM");
    assert!(process.wait().await.success());
}

#[tokio::test]
async fn with_a_password_every_page_needs_it_under_any_name() {
    let shop = support::keeping_books(Route::new()).await;
    let with = |password: &str| {
        let mut command = command();
        command
            .args(["dashboard", "--listen", "0", "--store", shop.market.store_url()])
            .env(PASSWORD, password);
        command
    };
    finish(with("").spawn().unwrap(), "").await.assert(1, "12 characters");
    let mut process = Process::spawn(&mut with("a long: pässword"));
    let (url, http) = (process.line_after("listening ").await, Client::new());
    for path in ["/", "/?q=1", "/other"] {
        assert_eq!(status(http.get(format!("{url}{path}"))).await, 401);
    }
    for (password, expected) in
        [("", 401), ("a long", 401), ("a long: pässword!", 401), ("a long: pässword", 200)]
    {
        let request = http.get(&url).header("host", "books.example").basic_auth("me", Some(password));
        assert_eq!(status(request).await, expected, "{password}");
    }
}

#[tokio::test]
async fn one_box_finds_whatever_is_pasted_and_no_page_has_a_response_or_an_identifier() {
    let shop = support::keeping_books(Route::new()).await;
    let (identifier, operator) = (wire::identifier(), shop.idempotency.operator());
    let response = shop.buyer.get("/paid", &identifier).await.unwrap();
    let sale =
        eventually("the sale", async || operator.sales(&Filter::default(), None).await.unwrap().pop()).await;
    let stuck = shop.strand(Fault::LoseAnswer).await;
    let refunded =
        book(&shop, |it| (it.payer, it.refund) = (None, Some(format!("0x{}", "ab".repeat(32))))).await;
    let (_process, url) = dashboard(shop.market.store_url()).await;

    let (hash, to_sale) = (wire::transaction(&response), format!("?purchase={}", sale.id));
    let cases = [
        ("q", format!(" {}\n", PAYER.to_uppercase()), &*to_sale),
        ("q", PAYER[2..].to_owned(), &format!("?purchase={}", stuck.key)),
        ("q", format!("https://basescan.org/address/{PAYER}#tokentxns"), &to_sale),
        ("q", format!("<https://basescan.org/tx/{hash}?tab=logs>"), &to_sale),
        ("q", "AB".repeat(32), &format!("?purchase={}", refunded.id)),
        ("q", format!("key={}", sale.key), "The buyer paid 0.001 USDC"),
        ("q", stuck.key.to_uppercase(), &format!("x402-idempotency resolve {} --rpc", stuck.key)),
        ("q", identifier.clone(), "Nothing was found"),
        ("q", "\0'\"%".repeat(20), "Nothing was found"),
        ("purchase", sale.id.to_string(), &hash),
        ("list", "all".to_owned(), &to_sale),
        ("days", "7".to_owned(), "1 purchase is stuck"),
    ];
    for (name, value, expected) in cases {
        let page = page(&url, name, &value).await;
        assert!(page.contains(expected), "{value:?} gave {page}");
        for secret in [&identifier, &stuck.identifier, str::from_utf8(response.body()).unwrap()] {
            assert!(!page.contains(secret), "{value:?} gave {page}");
        }
    }
}

#[tokio::test]
async fn a_long_list_goes_on_to_its_oldest_sale() {
    let shop = support::keeping_books(Route::new()).await;
    let oldest = book(&shop, |it| it.delivered = Some(false)).await.id.to_string();
    for _ in 0..50 {
        book(&shop, |it| it.delivered = Some(false)).await;
    }
    let (_process, url) = dashboard(shop.market.store_url()).await;
    for (name, value) in [("q", PAYER), ("list", "owed")] {
        let first = page(&url, name, value).await;
        let link = first.split(r#"rel="next" href=""#).nth(1).unwrap().split('"').next().unwrap();
        let next = reqwest::get(format!("{url}/{}", link.replace("&amp;", "&")))
            .await
            .unwrap()
            .text()
            .await
            .unwrap();
        assert_eq!((first.contains(&oldest), next.contains(&oldest)), (false, true));
        assert_eq!([first, next].map(|page| page.matches("?purchase=").count()), [50, 1]);
    }
}

#[tokio::test]
async fn what_cannot_be_read_is_never_shown_as_all_clear() {
    for table in ["x402_records", "x402_sales"] {
        let shop = support::keeping_books(Route::new()).await;
        let (_process, url) = dashboard(shop.market.store_url()).await;
        let mut file = SqliteConnection::connect(shop.market.store_url()).await.unwrap();
        file.execute(if table == "x402_sales" { "DROP TABLE x402_sales" } else { "DROP TABLE x402_records" })
            .await
            .unwrap();
        for query in ["", &format!("?q={PAYER}")] {
            let answer = reqwest::get(format!("{url}/{query}")).await.unwrap();
            let (status, page) = (answer.status(), answer.text().await.unwrap());
            assert!(
                status == 503 && page.contains("Something is missing") && !page.contains("Nothing"),
                "{page}"
            );
        }
    }
}
