//! The proxy starts the app, and stops it.

use std::{fs, path::Path};

use e2e::{
    chain::{Fault, Rail, Terms, node_build},
    market::{Market, Network},
    process::eventually,
    shop::Shop,
    wire::{assert_problem, assert_served, get, identifier},
};

use crate::support::{Proxied, Sidecar, app::App, client, free_port, whole};

/// The proxy's flags end with the app, which is a shell script.
fn launch(flags: &[&str], script: &str, variables: &[(&str, &str)]) -> Sidecar {
    let path = std::env::var("PATH").unwrap();
    Sidecar::launch(&[flags, &["--", "sh", "-c", script]].concat(), &[variables, &[("PATH", &path)]].concat())
}

async fn text_of(file: &Path) -> String {
    eventually("a file", async || fs::read_to_string(file).ok().filter(|text| text.ends_with('\n')))
        .await
        .trim()
        .to_owned()
}

#[tokio::test]
#[ignore = "needs anvil and Node.js"]
async fn one_line_is_a_whole_deployment() {
    let (market, port) = (Market::evm().await, free_port().to_string());
    let script = r#"echo > begun; until [ -e go ]; do sleep 0.05; done; exec node "$SELLER" "$X402_FACILITATOR_URL" "$PORT" >&2"#;
    let (flags, seller) = (
        ["--facilitator", market.facilitator.url(), "--rpc", market.chain.url()],
        node_build("proxied-seller.js"),
    );
    let mut proxy = launch(&flags, script, &[("PORT", &port), ("SELLER", seller.to_str().unwrap())]);
    proxy.url = format!("http://127.0.0.1:{port}");

    // A buyer who comes before the app is up waits for it.
    text_of(&proxy.folder.path().join("begun")).await;
    let early = tokio::spawn(whole(client().get(format!("{}/last", proxy.url))));
    tokio::time::sleep(std::time::Duration::from_millis(200)).await;
    assert!(proxy.process.stdout().is_empty());
    fs::write(proxy.folder.path().join("go"), "").unwrap();
    assert_eq!(early.await.unwrap().status(), 402);
    assert_eq!(proxy.process.line_after("listening http://0.0.0.0:").await, port);

    let wallet = market.chain.wallet().await;
    let buy = async || {
        let mut payment = proxy.buyer().sign(&get("/last", &[]), None).await.unwrap();
        payment["payload"] = wallet.sign(Terms::new(Rail::Eip3009, 300)).payment()["payload"].take();
        proxy.buyer().send(get("/last", &[]), Some(&payment)).await.unwrap()
    };
    market.facilitator.inject(&[Fault::DropAnswer]).await;
    assert_problem(&buy().await, 503, "payment_unresolved", "unknown");
    market.assert_paid_for(&wallet, &[&buy().await], "one command").await;
    proxy.process.signal("TERM");
    assert_eq!(proxy.process.wait().await.code(), Some(0));
}

#[tokio::test]
async fn the_app_is_stopped_after_its_purchases_and_before_its_facilitator() {
    let script = r#"
        trap 'echo HUP > reloaded' HUP
        trap 'echo INT > stopping; until [ -e go ]; do sleep 0.05; done; exit 5' INT
        echo "$X402_FACILITATOR_URL" > facilitator
        while :; do sleep 0.05; done"#;
    // The script stands in for the process of the scripted app.
    let (market, (app, upstream)) = (Market::served().await, App::start().await);
    let flags = [
        "--listen=127.0.0.1:0",
        "--rpc=none",
        "--upstream",
        &upstream,
        "--facilitator",
        market.facilitator_url(),
    ];
    let mut proxy = launch(&flags, script, &[]);
    let (folder, url) = (proxy.folder.path().to_owned(), proxy.process.line_after("listening ").await);
    proxy.inner = text_of(&folder.join("facilitator")).await;
    app.point_at(&proxy.inner);
    let mut shop = Shop::listening_at(&url, market, Proxied { proxy, app });
    shop.proxy.process.signal("HUP");
    assert_eq!(text_of(&folder.join("reloaded")).await, "HUP");

    let buyer = shop.start_paying(&shop.sign(Some(&identifier())).await, &[("x-test-gate", "1")]);
    shop.app.reaches("handler").await;
    shop.proxy.process.signal("INT");
    shop.proxy.logs("draining").await;
    tokio::time::sleep(std::time::Duration::from_millis(300)).await;
    assert!(!folder.join("stopping").exists());
    shop.app.open_gate();
    assert_served(&buyer.await.unwrap(), "MISS");

    assert_eq!(text_of(&folder.join("stopping")).await, "INT");
    assert_eq!(shop.proxy.page("supported").await.0, 200);
    fs::write(folder.join("go"), "").unwrap();
    assert_eq!((shop.proxy.process.wait().await.code(), shop.settlements()), (Some(5), 1));
}

#[tokio::test]
async fn the_proxy_ends_with_its_app_and_leaves_nothing_running() {
    let flags = ["--listen=127.0.0.1:0", "--rpc=none", "--facilitator=http://127.0.0.1:1"];
    // The wait is for the output to close, which a process that was left running would keep open.
    for (script, code) in [("exit 0", 0), ("sleep 300 & exit 7", 7), ("kill -9 $$", 137)] {
        let mut proxy = launch(&flags, script, &[]);
        assert_eq!(proxy.process.wait().await.code(), Some(code), "{script}");
        assert!(proxy.process.stdout().is_empty());
    }
    for (flags, cause) in [
        ([&flags[..], &["--", "./absent"]].concat(), "cannot start ./absent"),
        ([&flags[1..], &["--", "./absent"]].concat(), "give --listen"),
        (flags.to_vec(), "Put the app's command after --"),
    ] {
        let mut proxy = Sidecar::launch(&flags, &[]);
        assert!(
            proxy.process.wait().await.code() == Some(1) && proxy.process.stderr().contains(cause),
            "{cause}"
        );
    }
}
