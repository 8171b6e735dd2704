//! A local chain with the token, Permit2 and x402's proxies, and the official facilitator code on it.
//!
//! Everything here needs `tests/setup/clients.sh`, and panics without it.

pub mod abi;
mod facilitator;
mod proxy;
mod wallet;

use std::{path::PathBuf, process::Command};

use alloy_primitives::{Address, B256, Bytes, U64, U256, address};
use alloy_sol_types::{SolCall, SolEvent};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub use self::{
    facilitator::{Calls, Fault, OfficialFacilitator},
    proxy::{RpcCall, RpcProxy},
    wallet::{Rail, Signed, Terms, Wallet},
};
use crate::process::{Process, eventually};

/// The chain that `test-seller` is paid on.
pub const CHAIN_ID: u64 = 84532;
/// The token that `test-seller` is paid in.
pub const TOKEN: Address = address!("0x036CbD53842c5426634e7929541eC2318f3dCF7e");
/// Whom `test-seller` has paid.
pub const SELLER: Address = address!("0x209693Bc6afc0C5328bA36FaF03C514EF312287C");
/// The account that sends settlements.
pub const FACILITATOR: Address = Address::repeat_byte(0xfa);
/// Uniswap's Permit2.
pub const PERMIT2: Address = address!("0x000000000022D473030F116dDEE9F6B43aC78BA3");
/// The stand-in for x402's Permit2 proxy for `exact`.
pub const EXACT_PROXY: Address = address!("0x402085c248EeA27D92E8b30b2C58ed07f9E20001");
/// The stand-in for x402's Permit2 proxy for `upto`.
pub const UPTO_PROXY: Address = address!("0x4020A4f3b7b90ccA423B9fabCc0CE57C6C240002");
/// Multicall3.
pub const MULTICALL3: Address = address!("0xcA11bde05977b3631167028862bE2a173976CA11");
/// A wrapper contract that no resolver knows.
pub const RELAY: Address = Address::repeat_byte(0x4e);

/// Anvil calls a block final two epochs later.
const BLOCKS_PER_EPOCH: u64 = 4;

/// A file that `tests/setup/clients.sh` builds from `tests/node`.
pub fn node_build(file: &str) -> PathBuf {
    let path = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("node/dist").join(file);
    assert!(path.exists(), "{} is missing: use tests/run", path.display());
    path
}

/// A call to a contract.
#[derive(Clone, Debug)]
pub struct Call {
    /// The contract.
    pub to: Address,
    /// The calldata.
    pub data: Bytes,
}

impl Call {
    /// Encodes `call` for the contract at `to`.
    pub fn new(to: Address, call: impl SolCall) -> Self {
        Self { to, data: call.abi_encode().into() }
    }
}

/// A transfer of the token, as the chain logged it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transfer {
    /// The transaction's hash.
    pub transaction: String,
    /// In the token's smallest unit.
    pub amount: u64,
}

/// A fresh anvil chain, which mines each transaction as it arrives. It stops when dropped.
pub struct Chain {
    _anvil: Process,
    id: u64,
    url: String,
    http: reqwest::Client,
}

impl Chain {
    /// Starts the chain that `test-seller` is paid on.
    pub async fn start() -> Self {
        Self::start_with_id(CHAIN_ID).await
    }

    /// Starts another chain with the same contracts.
    pub async fn start_with_id(id: u64) -> Self {
        let mut command = Command::new(std::env::var_os("ANVIL").expect("ANVIL is not set: use tests/run"));
        command.args(["--host", "127.0.0.1", "--port", "0", "--accounts", "1", "--auto-impersonate"]);
        command.args(["--chain-id", &id.to_string(), "--slots-in-an-epoch", &BLOCKS_PER_EPOCH.to_string()]);
        // Transactions in one block keep the order in which they were sent.
        command.args(["--order", "fifo"]);
        let mut anvil = Process::spawn(&mut command);
        let url = format!("http://{}", anvil.line_after("Listening on ").await);
        let chain = Self { _anvil: anvil, id, url, http: client() };
        chain.install_contracts().await;
        chain
    }

    async fn install_contracts(&self) {
        let code: Value =
            serde_json::from_slice(&std::fs::read(node_build("contracts.json")).unwrap()).unwrap();
        let multicall: Value = self.rpc("eth_call", json!([{ "data": code["Multicall3Constructor"] }])).await;
        for (address, code) in [
            (TOKEN, &code["Token"]),
            (PERMIT2, &code["Permit2"]),
            (EXACT_PROXY, &code["ExactProxy"]),
            (UPTO_PROXY, &code["UptoProxy"]),
            (RELAY, &code["Relay"]),
            (MULTICALL3, &multicall),
        ] {
            self.order("anvil_setCode", json!([address, code])).await;
        }
        self.give_gas(FACILITATOR).await;
        self.mine(1).await;
    }

    /// The node's URL.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Makes one JSON-RPC call, which must succeed.
    pub async fn rpc<T: DeserializeOwned>(&self, method: &str, params: Value) -> T {
        let request = json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params });
        let response = self.http.post(&self.url).json(&request).send().await.unwrap();
        let mut answer: Value = response.json().await.unwrap();
        assert!(answer["error"].is_null(), "{method} failed: {answer}");
        serde_json::from_value(answer["result"].take()).unwrap()
    }

    /// The same, for a call whose answer does not matter.
    pub async fn order(&self, method: &str, params: Value) {
        self.rpc::<Value>(method, params).await;
    }

    /// A new wallet with funds, which has approved Permit2.
    pub async fn wallet(&self) -> Wallet {
        let wallet = Wallet::random(self.id);
        self.fund(wallet.address()).await;
        wallet
    }

    /// Gives `owner` tokens and gas, and approves Permit2 in its name.
    pub async fn fund(&self, owner: Address) {
        self.give_gas(owner).await;
        self.send(owner, Call::new(TOKEN, abi::mintCall { to: owner, value: U256::from(1_000_000_000) }))
            .await;
        self.send(owner, Call::new(TOKEN, abi::approveCall { spender: PERMIT2, value: U256::MAX })).await;
    }

    async fn give_gas(&self, account: Address) {
        self.order("anvil_setBalance", json!([account, U256::from(u128::MAX)])).await;
    }

    /// Sends a transaction without waiting for its block. It may revert.
    pub async fn submit(&self, from: Address, call: Call) -> B256 {
        let transaction =
            json!({ "from": from, "to": call.to, "data": call.data, "gas": U64::from(2_000_000) });
        self.rpc("eth_sendTransaction", json!([transaction])).await
    }

    /// Sends a transaction, which must be mined and succeed.
    pub async fn send(&self, from: Address, call: Call) -> B256 {
        let transaction = self.submit(from, call).await;
        assert!(self.succeeded(transaction).await, "transaction {transaction} reverted");
        transaction
    }

    /// Waits until `transaction` is mined, and says whether it took effect.
    pub async fn succeeded(&self, transaction: B256) -> bool {
        let receipt =
            async || self.rpc::<Option<Value>>("eth_getTransactionReceipt", json!([transaction])).await;
        eventually("a transaction to be mined", receipt).await["status"] == "0x1"
    }

    /// Settles `signed` for its whole amount, as a facilitator would.
    pub async fn settle(&self, signed: &Signed) -> B256 {
        self.send(FACILITATOR, signed.settlement()).await
    }

    /// Spends the nonce of `signed` without paying.
    pub async fn cancel(&self, signed: &Signed) -> B256 {
        self.send(signed.payer(), signed.cancellation()).await
    }

    /// Whether transactions are mined as they arrive, or wait for [`mine`](Self::mine).
    pub async fn set_automine(&self, enabled: bool) {
        self.order("evm_setAutomine", json!([enabled])).await;
    }

    /// Mines this many blocks.
    pub async fn mine(&self, blocks: u64) {
        self.order("anvil_mine", json!([U64::from(blocks)])).await;
    }

    /// Mines one block with this timestamp. Later blocks count on from it.
    pub async fn mine_at(&self, timestamp: u64) {
        self.order("evm_setNextBlockTimestamp", json!([timestamp])).await;
        self.mine(1).await;
    }

    /// Mines until today's latest block is final.
    pub async fn finalize(&self) {
        self.mine(2 * BLOCKS_PER_EPOCH).await;
    }

    /// Every transfer of the token from `payer`, oldest first.
    pub async fn transfers(&self, payer: Address) -> Vec<Transfer> {
        let topics = [abi::Transfer::SIGNATURE_HASH, payer.into_word()];
        let filter = json!([{ "address": TOKEN, "fromBlock": "0x0", "topics": topics }]);
        let logs: Vec<Value> = self.rpc("eth_getLogs", filter).await;
        let text = |log: &Value, field: &str| log[field].as_str().unwrap().to_owned();
        logs.iter()
            .map(|log| Transfer {
                transaction: text(log, "transactionHash"),
                amount: text(log, "data").parse::<U256>().unwrap().to(),
            })
            .collect()
    }
}

/// For loopback only, which spares it the slow loading of certificates.
fn client() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap()
}
