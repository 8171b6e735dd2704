//! A node that computes its answers, so that it takes no memory. Payment `n` is 1000 units, and they are spread evenly
//! over the blocks.

use std::{
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use axum::{Router, routing::post};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

/// The most blocks in a query for logs.
const RANGE: u64 = 500;
const PAGE: usize = 1000;
const TRANSFER: &str = "0xddf252ad1be2c89b69c2b068fc378daa952ba7f163c4a11628f55a4df523b3ef";
const TOKEN_PROGRAM: &str = "TokenkegQfeZyiNwAJbNbGKPFXCWuBvf9Ss623VQ5DA";

/// The network, the asset, the recipient and the payer.
const EVM: [&str; 4] = [
    "eip155:8453",
    "0x833589fcd6edb6e08f4c7c32d4f71b54bda02913",
    "0x209693bc6afc0c5328ba36faf03c514ef312287c",
    "0xa12169772de939471c84cd5790a1d6ef2e06e2d7",
];
const SOLANA: [&str; 4] = [
    "solana:EtWTRABZaYq6iMfeYKouRu166VU2xqa1",
    "4zMMC9srt5Ri5X14GAgXhaHii3GnPAEERYPJgZJDncDU",
    "9hSR6S7WPtxmTojgo6GG3k4yDPecgJY292j7xrsUGWBu",
    "AKnL4NNf3DGWZJS6cPknBuEGnVsV4A4m5tgebLHaRSZ9",
];

#[derive(Clone, Copy)]
pub struct Chain {
    pub is_solana: bool,
    pub payments: u64,
    /// They are numbered from 1, and are two seconds apart.
    pub blocks: u64,
    pub first_time: u64,
}

impl Chain {
    pub fn terms(&self) -> [&'static str; 4] {
        if self.is_solana { SOLANA } else { EVM }
    }

    /// Returns its URL, and the count of its calls.
    pub async fn serve(self) -> (String, Arc<AtomicU64>) {
        let (listener, calls) = (tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::default());
        let (url, counted) =
            (format!("http://{}", listener.local_addr().unwrap()), Arc::<AtomicU64>::clone(&calls));
        let answer = async move |body: String| {
            counted.fetch_add(1, Relaxed);
            let call: Value = serde_json::from_str(&body).unwrap();
            let (method, params) = (call["method"].as_str().unwrap(), &call["params"]);
            match if self.is_solana { self.solana(method, params) } else { self.evm(method, params) } {
                Some(result) => format!(r#"{{"result":{result}}}"#),
                None => r#"{"error":{"code":-32600,"message":"refused"}}"#.to_owned(),
            }
        };
        tokio::spawn(axum::serve(listener, Router::new().route("/", post(answer))).into_future());
        (url, calls)
    }

    fn block_of(&self, payment: u64) -> u64 {
        payment * self.blocks / self.payments + 1
    }

    /// How many payments there are up to the end of a block.
    fn paid_by(&self, block: u64) -> u64 {
        (block * self.payments).div_ceil(self.blocks)
    }

    fn time(&self, block: u64) -> u64 {
        self.first_time + 2 * block
    }

    fn evm(&self, method: &str, params: &Value) -> Option<String> {
        let number = |value: &Value| u64::from_str_radix(value.as_str()?.strip_prefix("0x")?, 16).ok();
        let [_, token, seller, payer] = EVM.map(|address| &address[2..]);
        let logs = |payments: Range<u64>| {
            let topics =
                format!(r#"["{TRANSFER}","0x{payer:0>64}","0x{seller:0>64}"],"data":"0x{:064x}""#, 1000);
            list(payments.map(|n| {
                let place = format!(r#""blockNumber":"{:#x}","logIndex":"{n:#x}""#, self.block_of(n));
                format!(
                    r#"{{"address":"0x{token}","transactionHash":"0x{n:064}",{place},"topics":{topics}}}"#
                )
            }))
        };
        Some(match method {
            "eth_chainId" => r#""0x2105""#.to_owned(),
            "eth_getBlockByNumber" => {
                let block = number(&params[0]).unwrap_or(self.blocks);
                let (hash, time) = (format!("0x{block:064}"), format!("{:#x}", self.time(block)));
                let block = format!("{block:#x}");
                json!({ "number": block, "timestamp": time, "hash": hash, "parentHash": hash, "transactions": [] }).to_string()
            }
            "eth_call" => {
                format!(r#""0x{:064x}""#, number(&params[1]).map_or(6, |at| self.paid_by(at) * 1000))
            }
            "eth_getLogs" => {
                let (first, last) = (number(&params[0]["fromBlock"])?, number(&params[0]["toBlock"])?);
                let is_incoming = (last - first < RANGE).then(|| params[0]["topics"][1].is_null())?;
                logs(if is_incoming { self.paid_by(first - 1)..self.paid_by(last) } else { 0..0 })
            }
            "eth_getTransactionReceipt" => {
                let n: u64 = params[0].as_str()?[2..].parse().ok()?;
                let (block, logs) = (self.block_of(n), logs(n..n + 1));
                let place = format!(r#""blockHash":"0x{block:064}","blockNumber":"{block:#x}""#);
                format!(r#"{{"transactionHash":"0x{n:064}",{place},"logs":{logs}}}"#)
            }
            _ => return None,
        })
    }

    fn solana(&self, method: &str, params: &Value) -> Option<String> {
        let number = |id: &Value| id.as_str()?[1..].replace('A', "0").parse::<u64>().ok();
        let at = |value: Value| json!({ "context": { "slot": self.blocks }, "value": value }).to_string();
        let [network, mint, seller, payer] = SOLANA;
        Some(match method {
            "getGenesisHash" => json!(network["solana:".len()..]).to_string(),
            "getLatestBlockhash" => at(Value::Null),
            "getFirstAvailableBlock" => "0".to_owned(),
            "getBlockTime" => self.time(params[0].as_u64()?).to_string(),
            "getAccountInfo" => {
                let data =
                    BASE64_STANDARD.encode([&[6; 64][..], &(self.payments * 1000).to_le_bytes()].concat());
                at(json!({ "owner": TOKEN_PROGRAM, "data": [data, "base64"] }))
            }
            "getSignaturesForAddress" => {
                list((0..number(&params[1]["before"]).unwrap_or(self.payments)).rev().take(PAGE).map(|n| {
                    let (id, slot) = (format!("z{n:086}").replace('0', "A"), self.block_of(n));
                    format!(
                        r#"{{"signature":"{id}","slot":{slot},"blockTime":{},"err":null}}"#,
                        self.time(slot)
                    )
                }))
            }
            "getSignatureStatuses" => {
                let slot = self.block_of(number(&params[0][0])?);
                at(json!([{ "slot": slot, "err": null, "confirmationStatus": "finalized" }]))
            }
            "getTransaction" => {
                let n = number(&params[0])?;
                let balances = |paid: u64| {
                    [(seller, paid), (payer, self.payments - paid)].map(|(owner, count)| {
                        json!({ "mint": mint, "owner": owner, "uiTokenAmount": { "amount": (count * 1000).to_string() } })
                    })
                };
                let meta = json!({ "preTokenBalances": balances(n), "postTokenBalances": balances(n + 1) });
                json!({ "blockTime": self.time(self.block_of(n)), "meta": meta }).to_string()
            }
            _ => return None,
        })
    }
}

fn list(items: impl Iterator<Item = String>) -> String {
    format!("[{}]", items.collect::<Vec<_>>().join(","))
}
