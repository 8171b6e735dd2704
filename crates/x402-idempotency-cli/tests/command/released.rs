//! The command lines of release 0.1.0. Never edit them: a change that breaks one breaks our users' scripts.

use crate::shop::Shop;

#[tokio::test]
async fn every_released_subcommand_and_flag_is_understood() {
    let (shop, key, hash) = (Shop::open().await, "00".repeat(32), "ab".repeat(32));
    for line in ["--version", "-V", "--help", "check", "check --create --json", "list", "--json list"] {
        shop.run(&line.split(' ').collect::<Vec<_>>(), "").await.assert(0, "");
    }
    for line in [
        format!("show {key} --json"),
        "show - --namespace shop --scope tenant".to_owned(),
        "resolve - --namespace shop --scope tenant --release".to_owned(),
        format!("resolve {key} --rpc http://127.0.0.1:1 --confirmations 3 --yes"),
        format!("resolve {key} --settled 0x{hash} --json"),
        format!("resolve {key} --release --force -y"),
    ] {
        shop.run(&line.split(' ').collect::<Vec<_>>(), "order_0123456789abcdef\n")
            .await
            .assert(1, "no record");
    }
}
