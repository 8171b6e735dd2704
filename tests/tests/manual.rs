//! Every code block of the manual is compiled or run somewhere, and every link leads somewhere.

use std::{fs::read_dir, path::Path};

use axum::{Router, routing};
use e2e::{
    manual::{all_blocks, blocks, read, root},
    wire::{get, identifier, json},
};
use pulldown_cmark::{Event, Parser, Tag, TagEnd};
use serde_json::Value;
use x402_axum::X402Middleware;
use x402_idempotency::{Idempotency, store::MemoryStore};
use x402_idempotency_testkit::{Fault, MockFacilitator, TestBuyer, price_tag};
use x402_idempotency_x402rs::Guard;

/// What npm and PyPI show.
const PACKAGE_PAGE: &str = "crates/x402-idempotency-cli/packaging/description.md";

enum Cover {
    /// A diagram, with nothing to run.
    Picture,
    /// This test reads the block from the page, and compiles or runs it.
    ReadBy(String),
    /// The same lines are in one of these, which tests compile or run.
    ExcerptOf(&'static [&'static str]),
}

fn cover(page: &str, language: &str, code: &str) -> Option<Cover> {
    use Cover::{ExcerptOf, Picture};
    let read_by = |path: &str| Cover::ReadBy(path.to_owned());
    let deploying =
        |test: &str| read_by(&format!("crates/x402-idempotency-cli/tests/proxy/deploying/{test}.rs"));
    Some(match (page, language) {
        (_, "text") if code.contains('─') => Picture,
        ("README.md", "sh") if code.starts_with("cargo run") => ExcerptOf(&["tests/release", ".ci/run"]),
        ("README.md", "sh") => deploying("packages"),
        ("README.md", "rs") => ExcerptOf(&["examples/examples/plain.rs"]),
        (PACKAGE_PAGE, "sh") => ExcerptOf(&["README.md"]),
        ("README.md", "text") => read_by("examples/demo/tests/readme.rs"),
        ("README.md", "rust" | "toml") | ("crates/x402-idempotency-cli/README.md", "sh") => {
            read_by("tests/tests/packages.rs")
        }
        ("docs/proxy.md", "sh") => deploying("flags"),
        ("docs/buyers.md", "ts" | "python") => read_by("tests/tests/buyer/docs.rs"),
        ("crates/x402-idempotency-reqwest/README.md", "rs") => read_by("tests/tests/buyer/docs.rs"),
        ("docs/deploying.md", "ini") => ExcerptOf(&["examples/deploy/shop.service"]),
        ("docs/deploying.md", "nginx") => ExcerptOf(&["examples/deploy/nginx.conf"]),
        ("docs/deploying.md", "yaml") => ExcerptOf(&["examples/deploy/kubernetes.yaml"]),
        ("docs/deploying.md", "sh" | "js") => deploying("platforms"),
        ("docs/mcp.md", "python") => ExcerptOf(&["tests/python/mcp_seller.py"]),
        ("docs/rust.md", "rust") => read_by("examples/src/lib.rs"),
        ("docs/operations.md", "sh") => read_by("crates/x402-idempotency-cli/tests/command/manual.rs"),
        ("docs/proxy.md", "ts" | "js") => {
            ExcerptOf(&["examples/express/server.js", "tests/node/src/gateway-seller.ts"])
        }
        ("docs/proxy.md", "python") => ExcerptOf(&["examples/fastapi/server.py"]),
        ("docs/proxy.md", "toml") => read_by("crates/x402-idempotency-proxy/src/paths/mod.rs"),
        ("docs/responses.md", "json") => read_by("tests/tests/manual.rs"),
        ("docs/stores.md", "text") => read_by("tests/tests/stores/redis_start.rs"),
        ("examples/express/README.md" | "examples/fastapi/README.md", "sh") => deploying("examples"),
        (_, "rust" | "rust,no_run") if page.starts_with("crates/") => {
            read_by(&page.replace("README.md", "src/lib.rs"))
        }
        _ => return None,
    })
}

fn pages() -> Vec<String> {
    let names = |folder: &str| {
        read_dir(root().join(folder)).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap())
    };
    let docs = names("docs").filter(|name| name.ends_with(".md")).map(|name| format!("docs/{name}"));
    let crates = names("crates").map(|name| format!("crates/{name}/README.md"));
    let examples = names("examples").map(|name| format!("examples/{name}/README.md"));
    let others = [
        "README.md",
        "CHANGELOG.md",
        "tests/README.md",
        "crates/x402-idempotency-cli/packaging/README.md",
        PACKAGE_PAGE,
    ];
    docs.chain(crates)
        .chain(examples.filter(|page| root().join(page).exists()))
        .chain(others.map(String::from))
        .collect()
}

fn without_comments(code: &str) -> Vec<&str> {
    code.lines().map(|line| line.split("  #").next().unwrap().trim()).collect()
}

#[test]
fn every_code_block_is_compiled_or_run() {
    for page in pages() {
        for (language, code) in all_blocks(&page) {
            let is_covered = match cover(&page, &language, &code) {
                None => false,
                Some(Cover::Picture) => true,
                Some(Cover::ReadBy(test)) => read(test).contains(page.rsplit('/').next().unwrap()),
                Some(Cover::ExcerptOf(sources)) => {
                    let sources: String = sources.iter().map(read).collect();
                    let mut source = without_comments(&sources).into_iter();
                    without_comments(&code).iter().all(|line| source.any(|found| found.starts_with(line)))
                }
            };
            assert!(is_covered, "no test covers this `{language}` block of {page}:\n{code}");
        }
    }
}

/// What a link may have after its `#`, as GitHub derives it from each heading.
fn anchors(text: &str) -> Vec<String> {
    let (mut events, mut anchors) = (Parser::new(text), Vec::new());
    while events.any(|event| matches!(event, Event::Start(Tag::Heading { .. }))) {
        let heading = events.by_ref().take_while(|event| !matches!(event, Event::End(TagEnd::Heading(_))));
        let words = heading.filter_map(|event| match event {
            Event::Text(words) | Event::Code(words) => Some(words.to_lowercase().replace(' ', "-")),
            _ => None,
        });
        anchors
            .push(words.collect::<String>().replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), ""));
    }
    anchors
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let mut broken = Vec::new();
    for page in pages() {
        for event in Parser::new(&read(&page)) {
            let Event::Start(Tag::Link { dest_url: link, .. }) = event else { continue };
            let (file, anchor) = link.split_once('#').unwrap_or((&link, ""));
            let target =
                if file.is_empty() { page.clone().into() } else { Path::new(&page).with_file_name(file) };
            let leads = root().join(&target).exists()
                && (anchor.is_empty() || anchors(&read(&target)).iter().any(|found| found == anchor));
            if !leads && !link.starts_with("https://") {
                broken.push(format!("{page}: {link}"));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}

#[test]
fn pages_for_every_seller_have_no_rust() {
    let for_rust = ["docs/rust.md", "docs/performance.md", "docs/architecture.md"];
    for page in pages().iter().filter(|page| page.starts_with("docs/") && !for_rust.contains(&page.as_str()))
    {
        let text = read(page);
        for rust in ["::", "```rust", "crates/", "x402-idempotency-", "guarded", "free run"] {
            assert!(!text.contains(rust), "{page} has {rust}");
        }
    }
}

#[tokio::test]
async fn responses_are_as_the_manual_shows_them() {
    let [refusal, outcome] =
        blocks("docs/responses.md", "json").map(|block| serde_json::from_str::<Value>(&block).unwrap());
    let (mock, idempotency) = (MockFacilitator::new(), Idempotency::new(MemoryStore::default()));
    let guard = Guard::new(idempotency.clone(), mock.clone(), mock.clone());
    let paywall = X402Middleware::from_facilitator(guard.facilitator()).with_price_tag(price_tag(1000));
    let app = Router::new().route("/", routing::get(async || "sunny").layer(guard.protect(paywall)));
    let (buyer, id) =
        (TestBuyer::new(app.route_service("/outcome", idempotency.outcome_lookup())), identifier());

    mock.fail_settle(Fault::LoseAnswer);
    assert_eq!(json(&buyer.get("/", &id).await.unwrap()), refusal);

    buyer.get("/", &id).await.unwrap();
    let found = json(&buyer.send(get("/outcome", &[("payment-identifier", &id)]), None).await.unwrap());
    for same in ["/outcome", "/receipt/success"] {
        assert_eq!(found.pointer(same).unwrap(), outcome.pointer(same).unwrap());
    }
    let names = |object: &Value| {
        object.as_object().unwrap().keys().cloned().collect::<std::collections::BTreeSet<_>>()
    };
    assert_eq!(names(&found), names(&outcome));
    assert!(names(&found["receipt"]).is_superset(&names(&outcome["receipt"])));
}
