//! What the buyer does. A path's first word picks the terms, which always ask for 1,000, and its second the handler.

use serde_json::Value;

use super::step::{Step, Wallet};

const PRICE: u64 = 1000;

pub fn steps(has_auth_capture: bool) -> Vec<Step> {
    let auth_capture = if has_auth_capture { auth_capture() } else { Vec::new() };
    let free = http("free", |step| step);
    let paid = http("exact", |step| step.costs(PRICE));
    [free, paid, redirects(), refusals(), extensions(), batch_settlement(), auth_capture, flows()].concat()
}

fn get(path: &str) -> Step {
    Step::new("GET", path)
}

fn refused(path: &str) -> Step {
    get(path).gets(402)
}

/// Has the app call its facilitator, as it would on a timer.
fn job(name: &str) -> Step {
    Step::new("POST", &format!("/jobs/{name}"))
}

/// `served` says what a request that is served comes to.
fn http(terms: &str, served: fn(Step) -> Step) -> Vec<Step> {
    let step = |method, handler| Step::new(method, &format!("/{terms}/{handler}"));
    let from_page = |method| step(method, "goods").header("origin", "http://page.test");
    vec![
        // The second is meant, and is no retry.
        served(step("GET", "goods")),
        served(step("GET", "goods")),
        served(step("HEAD", "goods")),
        served(step("GET", "goods").header("authorization", "Bearer token").header("cookie", "a=1")),
        from_page("OPTIONS")
            .header("access-control-request-method", "GET")
            .header("access-control-request-headers", "payment-signature"),
        served(from_page("GET")),
        served(
            step("POST", "echo?a=%20b").header("content-type", "text/plain").with("body", "héllo").gets(201),
        ),
        served(step("GET", "nothing").gets(204)),
        served(step("GET", "file")),
        served(step("GET", "file").header("range", "bytes=3-20").gets(206)),
        served(step("GET", "stream")),
        served(step("GET", "redirect?to=/free/goods").gets(307)),
        step("GET", "failure").gets(500),
        step("GET", "missing").gets(404),
    ]
}

/// `fetch` sends its payment to each path on the way.
fn redirects() -> Vec<Step> {
    let follow = |path| get(path).with("follows_redirects", true);
    vec![
        follow("/free/redirect?to=/free/goods"),
        follow("/free/redirect?to=/exact/goods").paid_at("exact").costs(PRICE),
        follow("/exact/redirect?to=/free/goods").costs(PRICE).receipt(false),
    ]
}

fn refusals() -> Vec<Step> {
    let browser = refused("/exact/goods").header("accept", "text/html").header("user-agent", "Mozilla/5.0");
    vec![
        browser.with("wallet", Value::Null),
        refused("/exact/goods").wallet(Wallet::Empty),
        refused("/exact/goods").wallet(Wallet::Drained).settles(1),
        refused("/upfront/goods").wallet(Wallet::Drained).settles(1),
    ]
}

fn extensions() -> Vec<Step> {
    vec![
        get("/named/goods").with("identifier", "pay_0123456789abcdef").costs(PRICE),
        get("/members/goods").costs(PRICE),
        // It signs in, and pays nothing.
        get("/members/goods"),
        get("/listed/goods").costs(PRICE),
        job("discover"),
    ]
}

fn batch_settlement() -> Vec<Step> {
    let voucher = get("/batch/goods").costs(PRICE).settles(0);
    vec![
        // It deposits 10,000.
        get("/batch/goods").costs(PRICE),
        voucher.clone(),
        get("/batch/failure").gets(500),
        voucher,
        job("claim").settles(1),
        job("settle").settles(1),
        get("/batch/goods").with("refund", "2000").settles(1).receipt(true),
        job("close").settles(1),
        refused("/batch/goods").wallet(Wallet::Empty),
        refused("/batch/goods").wallet(Wallet::Drained).settles(1),
    ]
}

fn auth_capture() -> Vec<Step> {
    vec![
        get("/escrow/goods").costs(PRICE).settles(2),
        get("/escrow/goods").costs(PRICE).settles(2),
        get("/escrow/goods").costs(PRICE).settles(2),
        get("/escrow/metered?amount=400").costs(400).settles(2),
        // The hold is voided, and the receipt is of that.
        get("/escrow/failure").gets(500).settles(2).receipt(true),
        get("/deferred/goods").holds(),
        job("capture").settles(1),
        job("refund").settles(1),
        get("/deferred/goods").holds(),
        job("void").settles(1),
        refused("/escrow/goods").wallet(Wallet::Drained).settles(1),
        get("/charge/goods").costs(PRICE),
    ]
}

fn flows() -> Vec<Step> {
    vec![
        get("/permit/goods").costs(PRICE),
        get("/upto/goods").costs(PRICE),
        get("/upto/metered?amount=400").costs(400),
        get("/upto/metered?amount=0").costs(0),
        get("/upfront/goods").costs(PRICE),
        get("/upfront/failure").gets(500).costs(PRICE),
    ]
}
