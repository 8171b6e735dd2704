//! The dashboard in Chromium. With `SCREENSHOTS` set to a folder, each page's picture is kept there.

use std::{path::Path, process::Command, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use e2e::{
    process::{Process, eventually},
    seller::PAYER,
    servers::free_port,
};
use serde_json::{Value, json};
use x402_idempotency::Route;
use x402_idempotency_testkit::Fault;

use crate::support::{self, book, dashboard};

const MARKUP: &str = "\"><img src=x onerror=alert(1)><script>alert(1)</script>";
const TAB: &str = "\u{e004}";
const ENTER: &str = "\u{e007}";

/// One WebDriver session.
struct Browser {
    url: String,
    _driver: Process,
}

impl Browser {
    async fn start() -> Self {
        let port = free_port();
        let mut driver = Process::spawn(Command::new("chromedriver").arg(format!("--port={port}")));
        driver.line_after("ChromeDriver was started").await;
        let mut browser = Self { url: format!("http://127.0.0.1:{port}/session"), _driver: driver };
        // Over a pipe, the browser ends when its driver does.
        let mut flags = vec!["--headless", "--remote-debugging-pipe", "--disable-gpu", "--disable-quic"];
        flags.extend(["--no-first-run", "--disable-background-networking", "--disable-component-update"]);
        flags.extend([
            "--disable-sync",
            "--hide-scrollbars",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ]);
        flags.extend(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        let wanted =
            json!({ "goog:chromeOptions": { "args": flags }, "goog:loggingPrefs": { "browser": "ALL" } });
        let session = browser.call("", json!({ "capabilities": { "alwaysMatch": wanted } })).await;
        browser.url += &format!("/{}", session["sessionId"].as_str().unwrap());
        browser
    }

    async fn call(&self, path: &str, body: Value) -> Value {
        let answer =
            reqwest::Client::new().post(format!("{}{path}", self.url)).json(&body).send().await.unwrap();
        let (status, mut answer) = (answer.status(), answer.json::<Value>().await.unwrap());
        assert!(status.is_success(), "{path}: {answer}");
        answer["value"].take()
    }

    async fn devtools(&self, command: &str, parameters: Value) -> Value {
        self.call("/goog/cdp/execute", json!({ "cmd": command, "params": parameters })).await
    }

    async fn read(&self, expression: &str) -> Value {
        self.call("/execute/sync", json!({ "script": format!("return {expression}"), "args": [] })).await
    }

    async fn press(&self, keys: &str) {
        let strokes =
            keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|it| json!({ "type": it, "value": key })));
        let keyboard = json!({ "type": "key", "id": "keyboard", "actions": strokes.collect::<Value>() });
        self.call("/actions", json!({ "actions": [keyboard] })).await;
    }

    async fn text_with(&self, words: &str) -> String {
        let text = async || self.read("document.body?.innerText").await.as_str().map(str::to_owned);
        eventually(words, async || text().await.filter(|text| text.contains(words))).await
    }

    async fn keep_picture(&self, name: &str) {
        let Some(folder) = std::env::var_os("SCREENSHOTS") else { return };
        let picture = self.devtools("Page.captureScreenshot", json!({ "captureBeyondViewport": true })).await;
        let bytes = BASE64_STANDARD.decode(picture["data"].as_str().unwrap()).unwrap();
        std::fs::write(Path::new(&folder).join(format!("{name}.png")), bytes).unwrap();
    }
}

#[tokio::test]
#[ignore = "needs Chromium"]
async fn the_pages_fit_a_phone_work_by_keyboard_and_keep_text_as_text() {
    let (shop, browser) = (support::keeping_books(Route::new()).await, Browser::start().await);
    let (_process, url) = dashboard(shop.market.store_url()).await;
    let visit = async |name: &str, query: &str| {
        for width in [360, 1280] {
            let screen =
                json!({ "width": width, "height": 800, "deviceScaleFactor": 1, "mobile": width < 500 });
            browser.devtools("Emulation.setDeviceMetricsOverride", screen).await;
            browser.call("/url", json!({ "url": format!("{url}/{query}") })).await;
            browser.keep_picture(&format!("{name}-{width}")).await;
            let facts =
                "[document.documentElement.scrollWidth, document.querySelectorAll('img, script').length,
                performance.getEntriesByType('resource').length, getComputedStyle(document.body).maxWidth]";
            assert_eq!(browser.read(facts).await, json!([width, 0, 0, "1280px"]), "{name} at {width}");
        }
    };
    visit("empty", "").await;
    browser.text_with("Buy something").await;

    let hostile = book(&shop, |it| {
        [it.route, it.label, it.payer, it.network, it.asset, it.transaction] =
            std::array::from_fn(|_| Some(format!("{MARKUP}\u{202e}{}", "w".repeat(150))));
        (it.amount, it.delivered) = (Some("9".repeat(78)), Some(false));
    })
    .await;
    book(&shop, |it| {
        (it.unprotected, it.delivered, it.time) = (true, None, it.time - Duration::from_hours(48))
    })
    .await;
    book(&shop, |it| {
        (it.retried, it.fulfilled, it.method) = (true, true, Some("GET".into()));
        (it.refund, it.refund_amount, it.refunded_at) =
            (Some("0x1".into()), Some("1000".into()), Some(it.time));
    })
    .await;
    let stuck = shop.strand(Fault::LoseAnswer).await;
    visit("stuck", &format!("?purchase={}", stuck.key)).await;
    visit("search", &format!("?q={PAYER}")).await;
    visit("hostile", &format!("?purchase={}", hostile.key)).await;
    assert!(!browser.text_with(MARKUP).await.contains('\u{202e}'));
    visit("overview", "").await;
    let figures = "['#sales', '#retried', '#saved'].map(it => document.querySelector(it).innerText)
        .concat(['rect.sales', 'rect.retried', '#attention article'].map(it => document.querySelectorAll(it).length))";
    assert_eq!(browser.read(figures).await, json!(["3", "1", "0.001 USDC", 2, 1, 4]));
    assert_eq!(browser.call("/se/log", json!({ "type": "browser" })).await, json!([]));

    browser.press(&format!("{TAB}{TAB}{PAYER}{ENTER}")).await;
    browser.text_with("Search results").await;
    // Past the home link, the box, its button and the stuck purchase.
    browser.press(&format!("{}{ENTER}", TAB.repeat(5))).await;
    let story = browser.text_with("Paid.").await;
    browser.keep_picture("story").await;
    let places = ["Paid.", "Delivered.", "Retried.", "Refunded."].map(|step| story.find(step).unwrap());
    assert!(places.is_sorted(), "{story}");

    let script = "(document.body.append(Object.assign(document.createElement('script'), { text: 'window.ran = 1' })), window.ran)";
    assert_eq!(browser.read(script).await, Value::Null, "the page's policy let a script run");
}
