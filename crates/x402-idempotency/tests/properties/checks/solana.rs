//! The parser of Solana transactions, against an encoder of its own.

use std::convert::Infallible;

use axum::{body::Body, extract::Request, response::Response};
use base64::{
    Engine,
    engine::general_purpose::{STANDARD, STANDARD_NO_PAD, URL_SAFE},
};
use serde_json::{Value, json};
use tower::{Layer, ServiceExt, layer::layer_fn, service_fn};
use x402_idempotency::{
    Authorization, BoxError, ByHand, Idempotency, async_trait,
    guard::{Facilitator, Guard},
    store::MemoryStore,
};

use super::{dice::Dice, plain_layer::PlainLayer};

const PROGRAMS: [&str; 6] = [
    "TokenkegQfeZyiNwAJbNbGKPFXCWuBvf9Ss623VQ5DA",
    "TokenzQdBNbLqP5VEhdkAS6EPFLC1PHnBqCXEpPxuEb",
    "11111111111111111111111111111111",
    "MemoSq4gqABAXKb96qnH8TysNcWxMyWCqXgDLGmfcHr",
    "ComputeBudget111111111111111111111111111111",
    "SQDS4ep65T869zMMBKyuUq6aD6EgTu8psMjkvj52pCf",
];
/// The programs come after this many other accounts.
const WALLETS: usize = 6;
const SYSTEM: usize = WALLETS + 2;
const MEMO: usize = WALLETS + 3;
const SMART_WALLET: usize = WALLETS + 5;

/// The index of its program, those of its accounts, and its data.
type Instruction = (usize, Vec<u8>, Vec<u8>);

struct Built {
    signers: usize,
    accounts: Vec<[u8; 32]>,
    /// `None` for a legacy message.
    looked_up: Option<usize>,
    blockhash: [u8; 32],
    instructions: Vec<Instruction>,
}

impl Built {
    fn any(dice: &mut Dice<'_>) -> Self {
        let wallets = (1..=WALLETS as u8).map(|number| [number; 32]);
        let programs = PROGRAMS.map(|name| bs58::decode(name).into_vec().unwrap().try_into().unwrap());
        let accounts: Vec<_> = wallets.chain(programs).collect();
        let looked_up = dice.pick(&[Some(0), None, Some(3)]);
        let known = accounts.len() + looked_up.unwrap_or(0);
        let indexes = |dice: &mut Dice<'_>, count| (0..count).map(|_| dice.below(known) as u8).collect();
        let transfer = |dice: &mut Dice<'_>| {
            let data = [vec![12], (0..9).map(|_| dice.byte()).collect()].concat();
            (WALLETS + dice.below(2), indexes(dice, 4), data)
        };
        let mut instructions: Vec<_> = dice.several(3, |dice| match dice.below(8) {
            0..3 => (MEMO + dice.below(2), Vec::new(), dice.bytes(200).to_vec()),
            3..5 => (SYSTEM, indexes(dice, 3), vec![dice.pick(&[4, 2]), 0, 0, 0]),
            5 => transfer(dice),
            6 => (SMART_WALLET, transfer(dice).1, transfer(dice).2),
            _ => (WALLETS, indexes(dice, 3), vec![3; 9]),
        });
        if dice.below(8) < 7 {
            instructions.insert(dice.below(instructions.len() + 1), transfer(dice));
        }
        Self { signers: 1 + dice.below(3), accounts, looked_up, blockhash: [dice.byte(); 32], instructions }
    }

    fn message(&self) -> Vec<u8> {
        let list = |bytes: &[u8]| match bytes.len() {
            short @ ..128 => [&[short as u8], bytes].concat(),
            long => [&[long as u8 | 0x80, (long >> 7) as u8], bytes].concat(),
        };
        let mut bytes: Vec<u8> = self.looked_up.map(|_| 0x80).into_iter().collect();
        bytes.extend([self.signers as u8, 0, PROGRAMS.len() as u8, self.accounts.len() as u8]);
        bytes.extend(self.accounts.iter().chain([&self.blockhash]).flatten());
        bytes.push(self.instructions.len() as u8);
        for (program, accounts, data) in &self.instructions {
            bytes.extend([vec![*program as u8], list(accounts), list(data)].concat());
        }
        bytes.extend(match self.looked_up {
            None => vec![],
            Some(0) => vec![0],
            Some(count) => [vec![1], vec![9; 32], list(&vec![0; count - 1]), list(&[1])].concat(),
        });
        bytes
    }

    fn transaction(&self, signature: u8) -> Vec<u8> {
        [vec![self.signers as u8], vec![signature; 64 * self.signers], self.message()].concat()
    }
}

fn payment(transaction: &str) -> Value {
    let terms = json!({ "scheme": "exact", "network": "solana:5eykt4UsFv8P8NJdTREpY1vzqKqZKvdp" });
    json!({ "x402Version": 2, "accepted": terms, "payload": { "transaction": transaction } })
}

fn read(bytes: &[u8]) -> Authorization {
    Authorization::new(payment(&STANDARD.encode(bytes)), Value::Null).unwrap()
}

/// Its transfer is read only where no other instruction could move tokens.
pub fn read_as_built(bytes: &[u8]) {
    let built = Built::any(&mut Dice(bytes));
    let authorization = read(&built.transaction(0));
    let message = authorization.solana_message().unwrap();
    assert!(authorization.is_on_known_rail() && message.bytes == built.message());
    assert_eq!(
        (message.fee_payer, &message.signers[..]),
        (built.accounts[0], &built.accounts[1..built.signers])
    );
    assert_eq!(message.blockhash, built.blockhash);
    assert_eq!(
        message.is_durable,
        matches!(built.instructions.first(), Some((SYSTEM, _, data)) if data[0] == 4)
    );
    assert_eq!(message.memo.as_ref(), built.instructions.iter().find(|it| it.0 == MEMO).map(|it| &it.2));

    let movers: Vec<_> =
        built.instructions.iter().filter(|it| !(SYSTEM..SMART_WALLET).contains(&it.0)).collect();
    let expected = match movers[..] {
        [(program @ ..SYSTEM, indexes, data)] if data[0] == 12 => {
            let accounts = [0, 1, 2, 3].map(|at| built.accounts.get(usize::from(indexes[at])).copied());
            let amount = u64::from_le_bytes(data[1..9].try_into().unwrap());
            accounts[3].map(|_| (built.accounts[*program], accounts, amount))
        }
        _ => None,
    };
    let transfer = message
        .transfer
        .map(|it| (it.program, [it.source, it.mint, it.destination, Some(it.authority)], it.amount));
    assert_eq!(transfer, expected);
    let payer = message.transfer.map(|it| bs58::encode(it.authority).into_string());
    assert_eq!(authorization.payer(), payer.as_deref());
}

/// Any bytes are opaque, or else their message is all that follows the signatures.
pub fn opaque_or_whole(bytes: &[u8]) {
    let dice = &mut Dice(bytes);
    let built = Built::any(dice);
    let whole = built.transaction(0);
    let mut newer = whole.clone();
    newer[1 + 64 * built.signers] = 0x81 + dice.below(127) as u8;
    let version_1 = [&[0x81], &built.message()[1..], &vec![0; 64 * built.signers]].concat();
    let (cut, longer) = (whole[..dice.below(whole.len())].to_vec(), [&whole[..], &[dice.byte()]].concat());
    for unsure in [newer, version_1, cut, longer] {
        let authorization = read(&unsure);
        assert!(!authorization.is_on_known_rail() && authorization.payer().is_none());
    }

    let mut damaged = whole;
    dice.splice(&mut damaged);
    for bytes in [&damaged, bytes] {
        let authorization = read(bytes);
        assert_eq!(authorization.is_on_known_rail(), authorization.solana_message().is_some());
        if let Some(message) = authorization.solana_message() {
            let signers = 1 + message.signers.len();
            assert_eq!(bytes[if signers < 128 { 1 } else { 2 } + 64 * signers..], message.bytes);
        }
    }
}

/// Signatures, base64, a padded count, trailing bytes and other fields do not make another authorization.
pub fn buys_once(bytes: &[u8]) {
    let dice = &mut Dice(bytes);
    let mut built = Built::any(dice);
    let [first, copy] = [(); 2].map(|()| respelled(&built, dice));
    built.blockhash[0] ^= 1;
    let other = respelled(&built, dice);
    PlainLayer::run(async |_| {
        let guard = Guard::new(Idempotency::new(MemoryStore::default()), TakesAll, ByHand);
        for (number, (payment, status)) in [(first, 200), (copy, 409), (other, 200)].into_iter().enumerate() {
            let call =
                json!({ "paymentPayload": payment, "paymentRequirements": payment["accepted"] }).to_string();
            let settling = guard.clone();
            let paywall = service_fn(move |_: Request| {
                let (guard, call) = (settling.clone(), call.clone());
                async move {
                    _ = guard.settle(&call).await;
                    Ok::<_, Infallible>(Response::new(Body::empty()))
                }
            });
            let seller = guard.protect(layer_fn(|_| paywall.clone())).layer(paywall.clone());
            let request = Request::get("/")
                .header("payment-identifier", format!("order_{number:016}"))
                .header("payment-signature", STANDARD.encode(payment.to_string()));
            assert_eq!(seller.oneshot(request.body(Body::empty()).unwrap()).await.unwrap().status(), status);
        }
    });
}

fn respelled(built: &Built, dice: &mut Dice<'_>) -> Value {
    let mut bytes = built.transaction(dice.byte());
    if dice.flip() {
        bytes.splice(..1, [built.signers as u8 | 0x80, 0]);
    }
    bytes.extend(dice.bytes(3));
    let mut text = dice.pick(&[STANDARD, STANDARD_NO_PAD, URL_SAFE]).encode(bytes);
    text.insert_str(dice.below(text.len()), dice.pick(&["", "\n", " ", "=", "é"]));
    let mut payment = payment(&(text + dice.pick(&["", "=", "==junk"])));
    let (place, field) = dice.pick(&[("payload", "note"), ("payload", "delegator"), ("accepted", "extra")]);
    payment[place][field] = json!({ "assetTransferMethod": dice.byte() });
    payment
}

struct TakesAll;

#[async_trait]
impl Facilitator for TakesAll {
    async fn verify(&self, _: &str) -> Result<Value, BoxError> {
        Ok(json!({ "isValid": true }))
    }

    async fn settle(&self, _: &str) -> Result<Value, BoxError> {
        Ok(json!({ "success": true }))
    }

    fn finish_response(&self, _: &mut http::HeaderMap) {}
}
